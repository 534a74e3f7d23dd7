mod call;
mod error;
mod guard;
mod link;

use std::{sync::Arc, time::Duration};

use moka::sync::Cache;
use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::{Client, Remote, RemoteSettings};
use weave_authz::Enforcer;
use weave_id::SpiffeId;
use weave_transport::Transport;

pub use self::{
    call::PendingCall,
    error::{CallError, Side},
};
use self::{
    guard::{Guard, Subjects},
    link::MutualTls,
};
use crate::Roster;

const REMEMBERED_AGENTS: u64 = 1024;

/// Calls to other agents, each under our own policy first. It needs no server. Cheap to clone.
#[derive(Clone)]
pub struct Outbound(Arc<Shared>);

struct Shared {
    enforcer: Enforcer,
    transport: Transport,
    roster: Arc<Roster>,
    settings: OutboundSettings,
    /// Kept for the cards that they hold.
    remotes: Cache<SpiffeId, Remote>,
    subjects: Subjects,
}

/// Limits on calls to other agents.
#[derive(Debug, Clone)]
pub struct OutboundSettings {
    call_timeout: Duration,
    remote: RemoteSettings,
}

impl Default for OutboundSettings {
    fn default() -> Self {
        Self { call_timeout: Duration::from_secs(30), remote: RemoteSettings::default() }
    }
}

impl OutboundSettings {
    /// How long [`Outbound::call`] waits for a result, unless the call says otherwise; 30 seconds by default.
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        Self { call_timeout, ..self }
    }

    /// Limits on replies and on resuming.
    pub fn remote(self, remote: RemoteSettings) -> Self {
        Self { remote, ..self }
    }
}

impl Outbound {
    /// Calls made as `roster`'s own ID, which `transport` must present.
    pub fn new(enforcer: Enforcer, transport: Transport, roster: Roster, settings: OutboundSettings) -> Self {
        Self(Arc::new(Shared {
            enforcer,
            transport,
            roster: Arc::new(roster),
            settings,
            remotes: Cache::new(REMEMBERED_AGENTS),
            subjects: Subjects::default(),
        }))
    }

    /// Who we are.
    pub fn id(&self) -> &SpiffeId {
        self.0.roster.own_id()
    }

    /// The names of other agents.
    pub fn roster(&self) -> &Arc<Roster> {
        &self.0.roster
    }

    /// Calls a capability of `target`, a peer's name or a SPIFFE ID, and gives its output.
    ///
    /// A string goes as text, and any other input as data. Nothing is sent until the call is awaited.
    pub fn call<I: Serialize + ?Sized, O: DeserializeOwned>(
        &self,
        target: &str,
        capability: &str,
        input: &I,
    ) -> PendingCall<O> {
        PendingCall::new(self.client(target), capability, input, self.0.settings.call_timeout)
    }

    /// Every A2A operation on `target`. These wait as long as the task takes; bound them as you see fit.
    pub fn client(&self, target: &str) -> Result<Client, CallError> {
        let target = self.0.roster.resolve(target)?;
        let remote = self.0.remotes.get_with_by_ref(&target, || {
            let link = MutualTls { transport: self.0.transport.clone(), target: target.clone() };
            Remote::new(link, self.0.settings.remote.clone())
        });
        Ok(Client::new(Guard { outbound: self.0.clone(), target, remote }))
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.0.transport
    }
}

impl std::fmt::Debug for Outbound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Outbound").field("id", self.id()).finish_non_exhaustive()
    }
}
