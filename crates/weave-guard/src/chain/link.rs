use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave_a2a::Timestamp;
use weave_id::{SpiffeId, User};
use weave_identity::{Identity, IdentityError};

use super::{Delegation, Rights};
use crate::jws;

pub(super) const TYPE: &str = "weave-chain+jwt";
/// However long certificates live, a relay cannot act for its caller for longer without asking again.
const MAX_LIFETIME: Duration = Duration::from_secs(3600);

/// What one hop signs. An unknown member could be a limit that we would fail to keep, so it is refused.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Link {
    pub(super) iss: SpiffeId,
    /// The next hop.
    pub(super) aud: SpiffeId,
    /// In seconds since 1970.
    pub(super) exp: i64,
    /// The digest of the request that it travels with.
    pub(super) req: String,
    /// The digest of the link before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) prev: Option<String>,
    /// On a first link: who called the signer over mutual TLS, and signed nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) attests: Option<SpiffeId>,
    /// On a first link: the person who has signed in at the signer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<User>,
    pub(super) rights: Rights,
    /// Names the budget in `rights`, so that a link that renews this one brings no new money.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) purse: Option<String>,
}

/// A person who has signed in with us.
#[derive(Debug, Clone)]
pub struct SignedIn {
    /// Who they are.
    pub user: User,
    /// When their token expires, and with it our word for them.
    pub until: Timestamp,
}

/// Our own link for one request, before it is signed.
pub struct NextLink<'a> {
    /// The caller for whom we act and what it delegated, unless we act for ourselves.
    pub acting_for: Option<(&'a SpiffeId, Delegation)>,
    /// The person for whom we act, if we are a gateway and act for no caller.
    pub signed_in: Option<&'a SignedIn>,
    /// Who gets the request.
    pub callee: &'a SpiffeId,
    /// What the callee may do. It is cut down to what we may pass on.
    pub rights: Rights,
    /// Names the budget in `rights`. It is the same for every link of one call.
    pub purse: Option<String>,
    /// The request's [digest](super::request_digest).
    pub request: String,
}

impl NextLink<'_> {
    /// Gives the whole chain, as a send's metadata carries it.
    pub fn sign(self, identity: &Identity) -> Result<Value, IdentityError> {
        let Self { acting_for, signed_in, callee, mut rights, purse, request } = self;
        let (mut links, mut attests, mut expiry) = (Vec::new(), None, Timestamp::now().after(MAX_LIFETIME));
        let signed_in = signed_in.filter(|_| acting_for.is_none());
        expiry = signed_in.map_or(expiry, |person| expiry.min(person.until));
        if let Some((caller, delegation)) = acting_for {
            // Only the gateway's link can say so, and the call must not arrive without its person.
            if delegation.links.is_empty() && delegation.behalf.user.is_some() {
                return Err(IdentityError::Signing);
            }
            attests = delegation.links.is_empty().then(|| caller.clone());
            rights = delegation.rights.onward().map_or(rights.clone(), |most| rights.within(&most));
            (links, expiry) = (delegation.links, expiry.min(delegation.expires_at));
        }
        let svid = identity.svid()?;
        let link = Link {
            iss: svid.id().clone(),
            aud: callee.clone(),
            exp: jws::unix_seconds(svid.expires_at()).min(expiry.unix_millis() / 1000),
            req: request,
            prev: links.last().map(|before| jws::digest(before.as_bytes())),
            attests,
            user: signed_in.map(|person| person.user.clone()),
            purse: rights.budget.and(purse),
            rights,
        };
        links.push(jws::sign(&svid, TYPE, &link)?);
        Ok(json!({"links": links}))
    }
}
