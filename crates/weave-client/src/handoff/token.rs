//! The built-in authority's tokens: signed with the requester's SVID.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weave_a2a::{TaskId, Timestamp};
use weave_guard::jws;
use weave_id::SpiffeId;
use weave_identity::{Identity, IdentityError};

use super::{HandoffCase, HandoffTerms};

/// How far clocks may differ. A used token is remembered this long past its end, for a replica that is behind.
const SKEW: Duration = Duration::from_secs(60);
const TYPE: &str = "weave-handoff+jwt";

/// A one-shot token of the built-in kind.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HandoffToken {
    iss: SpiffeId,
    aud: SpiffeId,
    exp: i64,
    jti: String,
    action: String,
    resource: String,
    ctx: String,
    req: String,
}

/// An agent's DID under the built-in authority. No SPIFFE ID holds a colon past its scheme, so two IDs never share a DID.
pub fn builtin_did(agent: &SpiffeId) -> String {
    format!("did:weave:{}", agent.as_str().trim_start_matches("spiffe://").replace('/', ":"))
}

impl HandoffToken {
    /// The longest that a token may last.
    pub const LIFETIME: Duration = Duration::from_secs(60);

    /// Signs a token for `terms` with our SVID.
    pub fn mint(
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
            ctx: terms.context_digest(),
            req: terms.request.clone(),
        };
        let svid = identity.svid()?;
        jws::sign(&svid, TYPE, &token)
    }

    /// The token, if `peer` made it for just this case; else what is wrong with it.
    pub fn verify(case: &HandoffCase, peer: &SpiffeId, token: &str) -> Result<Self, String> {
        let (signer, token): (_, Self) =
            jws::verify(&case.identity, TYPE, token).map_err(|broken| broken.to_string())?;
        let terms = &case.terms;
        let faults = [
            (signer.id() != peer || token.iss != *peer, "belongs to another requester"),
            (token.aud != terms.executor, "is for another executor"),
            (token.action != terms.action(), "is for another action"),
            (token.resource != terms.resource, "is for another resource"),
            (token.ctx != terms.context_digest(), "is for another context"),
            (token.req != terms.request, "is for another request"),
            (token.exp <= Timestamp::now().unix_millis() / 1000, "has expired"),
            (
                token.exp > Timestamp::now().after(Self::LIFETIME + SKEW).unix_millis() / 1000,
                "lasts too long",
            ),
        ];
        faults.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(token), |(_, fault)| Err(fault.into()))
    }

    /// Names the token by its claims and not by its text, since one signature can be written in several ways.
    pub fn name(&self) -> String {
        format!("{} {} {}", self.aud, self.iss, self.jti)
    }

    /// Until when its use must be remembered.
    pub fn remembered_until(&self) -> Timestamp {
        Timestamp::from_unix_millis(self.exp * 1000).after(SKEW)
    }
}
