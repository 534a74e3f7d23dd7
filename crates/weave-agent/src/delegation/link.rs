use serde::{Deserialize, Serialize};
use weave_id::SpiffeId;

use super::Rights;

pub(super) const TYPE: &str = "weave-chain+jwt";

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
    pub(super) rights: Rights,
    /// Names the budget in `rights`, so that a link that renews this one brings no new money.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) purse: Option<String>,
}
