use std::{fmt, path::PathBuf, sync::Arc};

use weave_id::SpiffeId;
use weave_transport::{Address, Resolver};

/// Which hub a [`Member`](super::Member) belongs to, and how.
#[derive(Clone)]
#[must_use]
pub struct MemberSettings {
    pub(super) hub: SpiffeId,
    pub(super) directory: PathBuf,
    pub(super) address: Option<Address>,
    pub(super) advertised: Option<Address>,
    pub(super) registers: bool,
    pub(super) listed: Option<Arc<dyn Resolver>>,
    pub(super) fallback: Option<Arc<dyn Resolver>>,
}

impl MemberSettings {
    /// Only `hub` is listened to. What it last said is kept in `directory`, for a start while it is down.
    pub fn new(hub: SpiffeId, directory: impl Into<PathBuf>) -> Self {
        Self {
            hub,
            directory: directory.into(),
            address: None,
            advertised: None,
            registers: true,
            listed: None,
            fallback: None,
        }
    }

    /// Where the hub is, unless one of the other resolvers knows.
    pub fn address(self, address: Address) -> Self {
        Self { address: Some(address), ..self }
    }

    /// Where others reach this replica; by default the host and port on its card.
    pub fn advertise(self, address: Address) -> Self {
        Self { advertised: Some(address), ..self }
    }

    /// Whether the agent is listed; it is by default.
    pub fn register(self, registers: bool) -> Self {
        Self { registers, ..self }
    }

    /// Is asked for an address before the hub is.
    pub fn listed(self, resolver: Arc<dyn Resolver>) -> Self {
        Self { listed: Some(resolver), ..self }
    }

    /// Is asked for an address that the hub has never given.
    pub fn fallback(self, resolver: Arc<dyn Resolver>) -> Self {
        Self { fallback: Some(resolver), ..self }
    }
}

impl fmt::Debug for MemberSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemberSettings").field("hub", &self.hub).finish_non_exhaustive()
    }
}
