//! The requester's side: a fresh token on the send that starts the task.

use std::time::Duration;

use serde_json::{Map, Value};
use weave_a2a::{
    Activation, Call, Error, ErrorKind, IRONBOOK_EXTENSION, IronBookData, Request, Secret, TaskId,
};
use weave_id::SpiffeId;
use weave_identity::Identity;

use super::{Authority, HandoffTerms, HandoffToken, builtin_did};

const MINT_PATIENCE: Duration = Duration::from_secs(15);

/// The handoff that a call asks for.
pub(crate) struct HandoffRequest {
    pub(crate) resource: String,
    pub(crate) context: Map<String, Value>,
}

impl HandoffRequest {
    /// With no authority the token is of the built-in kind, which takes nothing but an identity.
    pub(crate) async fn attach(
        &self,
        authority: Option<&dyn Authority>,
        identity: &Identity,
        executor: &SpiffeId,
        call: &mut Call<()>,
        request: &mut Request,
    ) -> Result<(), Error> {
        let (Request::SendMessage(send) | Request::SendStreamingMessage(send)) = request else {
            return Ok(());
        };
        if send.message.task_id.is_some() {
            return Ok(());
        }
        let key = call.idempotency_key.get_or_insert_with(|| TaskId::generate().to_string());
        let terms =
            HandoffTerms::new(executor.clone(), &self.resource, self.context.clone(), send, Some(key));
        let (did, token) = match authority {
            Some(authority) => {
                let did = authority.did(identity.id()).ok_or_else(|| no_token("this agent has no DID"))?;
                let minted = tokio::time::timeout(MINT_PATIENCE, authority.mint(identity, &terms)).await;
                (did, minted.map_err(no_token)?.map_err(no_token)?)
            }
            None => (
                builtin_did(identity.id()),
                HandoffToken::mint(identity, &terms, HandoffToken::LIFETIME).map_err(no_token)?,
            ),
        };
        IronBookData::new(did, Secret::new(token), terms.context).put(send);
        let others = call.extensions.requested().iter().map(String::as_str);
        call.extensions = Activation::requesting(others.chain([IRONBOOK_EXTENSION]));
        Ok(())
    }
}

fn no_token(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unreachable, format!("cannot get a handoff token: {cause}"))
}
