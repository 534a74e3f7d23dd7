use std::{
    collections::HashMap,
    fmt,
    net::SocketAddr,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::watch;
use weave_a2a::AgentCard;
use weave_authz::AuditLog;
use weave_client::{Health, Outbound};
use weave_id::SpiffeId;
use weave_transport::CircuitState;

use super::Servers;
use crate::backend::TaskBackend;

/// What a [`BackgroundService`](super::BackgroundService) knows of its agent. Cheap to clone.
#[derive(Clone)]
pub struct AgentHandle {
    outbound: Outbound,
    serving: Arc<Serving>,
    phase: watch::Receiver<Phase>,
}

pub(crate) struct Serving {
    pub(crate) backend: Arc<TaskBackend>,
    pub(crate) address: Option<SocketAddr>,
    /// Weak, so that no service keeps a dropped agent's port open.
    pub(crate) servers: Weak<Mutex<Option<Servers>>>,
}

impl Serving {
    /// `None` from the start of the drain.
    fn ask_servers<T>(&self, question: fn(&Servers) -> T) -> Option<T> {
        self.servers.upgrade()?.lock().as_ref().map(question)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Serving,
    Draining,
    Stopped,
}

impl AgentHandle {
    pub(super) fn new(outbound: Outbound, serving: Serving, phase: watch::Receiver<Phase>) -> Self {
        Self { outbound, serving: Arc::new(serving), phase }
    }

    /// Who the agent is.
    pub fn id(&self) -> &SpiffeId {
        self.outbound.id()
    }

    /// Its way to other agents, under its own policy.
    pub fn outbound(&self) -> &Outbound {
        &self.outbound
    }

    /// What it stores beside tasks.
    pub fn records(&self) -> &Arc<dyn weave_tasks::Records> {
        &self.serving.backend.bookmarks.0
    }

    /// Where it listens. An internal member of a mesh has no port.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.serving.address
    }

    /// Its public card as it is now, signed unless the agent has no valid SVID.
    pub fn card(&self) -> Arc<AgentCard> {
        self.serving.backend.current_card()
    }

    /// Asks each component how it is. The status is `Stopped` from the start of the drain.
    pub async fn health(&self) -> Health {
        self.serving.backend.health(!self.is_draining() && self.is_alive()).await
    }

    /// Up to `limit` of its tasks that wait for an approval, at any replica that shares its store, once for each
    /// request and with when that expires.
    pub async fn tasks_awaiting_approval(
        &self,
        limit: usize,
    ) -> Result<Vec<(weave_a2a::TaskId, weave_a2a::Timestamp)>, weave_a2a::Error> {
        let (open, _) = self.serving.backend.engine.open_approvals(&Default::default(), limit).await?;
        Ok(open.into_iter().map(|approval| (approval.task.id().clone(), approval.expires_at)).collect())
    }

    /// False once a listener has ended unasked, which only a restart mends.
    pub fn is_alive(&self) -> bool {
        self.serving.ask_servers(Servers::are_running).unwrap_or(true)
    }

    /// How many connections each caller has open. None are counted once the drain has begun.
    pub fn inbound_connections(&self) -> HashMap<SpiffeId, usize> {
        self.serving.ask_servers(Servers::connections).unwrap_or_default()
    }

    /// How many connections are open to each callee.
    pub fn outbound_connections(&self) -> HashMap<SpiffeId, usize> {
        self.outbound.transport().connections()
    }

    /// The circuit of each callee whose last call failed. Every other is closed.
    pub fn circuits(&self) -> Vec<(SpiffeId, CircuitState)> {
        self.outbound.transport().circuits()
    }

    /// How many tasks run in this process.
    pub fn running_tasks(&self) -> usize {
        self.serving.backend.engine.running()
    }

    /// How many tasks wait for code that fits them, at any replica that shares its store.
    pub fn held_tasks(&self) -> usize {
        self.serving.backend.engine.held()
    }

    /// Where its decisions are written.
    pub fn audit_log(&self) -> &AuditLog {
        self.outbound.policy().enforcer().audit()
    }

    /// Whether the drain has begun, or is over.
    pub fn is_draining(&self) -> bool {
        *self.phase.borrow() >= Phase::Draining || self.phase.has_changed().is_err()
    }

    /// Waits until the agent takes no more calls. Its tasks may still be running.
    pub async fn draining(&self) {
        self.reached(Phase::Draining).await;
    }

    /// Waits until the agent's last task and last answer have ended.
    pub async fn stopped(&self) {
        self.reached(Phase::Stopped).await;
    }

    async fn reached(&self, wanted: Phase) {
        // An error says that the agent was dropped, which is past every phase.
        self.phase.clone().wait_for(|phase| *phase >= wanted).await.ok();
    }
}

impl fmt::Debug for AgentHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentHandle").field("id", self.id()).finish_non_exhaustive()
    }
}
