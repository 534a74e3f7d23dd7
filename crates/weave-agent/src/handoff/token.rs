//! The built-in authority's tokens: sealed with the requester's SVID, and used up in the executor's records.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weave_a2a::{TaskId, Timestamp};
use weave_id::SpiffeId;
use weave_identity::{Identity, IdentityError};
use weave_tasks::{StoreError, log::Written, records::Record};

use super::{HandoffCase, HandoffTerms};
use crate::seal;

pub(super) const LIFETIME: Duration = Duration::from_secs(60);
/// How far clocks may differ. A used token is remembered this long past its end, for a replica that is behind.
const SKEW: Duration = Duration::from_secs(60);
const TYPE: &str = "weave-handoff+jwt";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Token {
    iss: SpiffeId,
    aud: SpiffeId,
    exp: i64,
    jti: String,
    action: String,
    resource: String,
    ctx: String,
    req: String,
}

pub(super) enum Use {
    First,
    /// Under the same idempotency key as the first.
    Retry,
    Replay,
}

/// No SPIFFE ID holds a colon past its scheme, so two IDs never share a DID.
pub(super) fn did(agent: &SpiffeId) -> String {
    format!("did:weave:{}", agent.as_str().trim_start_matches("spiffe://").replace('/', ":"))
}

impl Token {
    pub(super) fn mint(
        identity: &Identity,
        terms: &HandoffTerms,
        lifetime: Duration,
    ) -> Result<String, IdentityError> {
        let token = Self {
            iss: identity.id().clone(),
            aud: terms.executor.clone(),
            exp: Timestamp::now().after(lifetime).unix_millis() / 1000,
            jti: TaskId::generate().to_string(),
            action: terms.action().into(),
            resource: terms.resource.clone(),
            ctx: context_digest(terms),
            req: terms.request.clone(),
        };
        let svid = identity.svid()?;
        seal::seal(&svid, TYPE, &token)
    }

    /// The token, if `peer` made it for just this case; else what is wrong with it.
    pub(super) fn verify(case: &HandoffCase, peer: &SpiffeId, token: &str) -> Result<Self, String> {
        let (signer, token): (_, Self) =
            seal::open(&case.identity, TYPE, token).map_err(|broken| broken.to_string())?;
        let terms = &case.terms;
        let faults = [
            (signer.id() != peer || token.iss != *peer, "belongs to another requester"),
            (token.aud != terms.executor, "is for another executor"),
            (token.action != terms.action(), "is for another action"),
            (token.resource != terms.resource, "is for another resource"),
            (token.ctx != context_digest(terms), "is for another context"),
            (token.req != terms.request, "is for another request"),
            (token.exp <= Timestamp::now().unix_millis() / 1000, "has expired"),
            (token.exp > Timestamp::now().after(LIFETIME + SKEW).unix_millis() / 1000, "lasts too long"),
        ];
        faults.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(token), |(_, fault)| Err(fault.into()))
    }

    /// Goes by the claims and not by the token's text, since one signature can be written in several ways.
    pub(super) async fn use_up(&self, case: &HandoffCase) -> Result<Use, StoreError> {
        let name = format!("{} {} {}", self.aud, self.iss, self.jti);
        let key = format!("handoff/v1/token/{}", seal::digest(name.as_bytes()));
        let user = case.retry_key.as_ref().map(|key| Bytes::from(seal::digest(key.as_bytes())));
        let until = Timestamp::from_unix_millis(self.exp * 1000).after(SKEW);
        let record = Record::new(user.clone().unwrap_or(Bytes::from_static(b"keyless")), Some(until));
        Ok(match case.records.swap(&key, None, Some(record)).await? {
            Written::Saved => Use::First,
            Written::Conflict if user.is_some() && case.records.get(&key).await? == user => Use::Retry,
            Written::Conflict => Use::Replay,
        })
    }
}

pub(super) fn context_digest(terms: &HandoffTerms) -> String {
    // A JSON value holds nothing that JCS cannot write.
    seal::digest(&serde_json_canonicalizer::to_vec(&terms.context).unwrap_or_default())
}
