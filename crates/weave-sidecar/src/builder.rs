//! Makes an agent a sidecar.

use std::{net::SocketAddr, sync::Arc};

use weave_a2a::async_trait;
use weave_agent::{
    AgentBuilder, RunningAgent, StartError,
    worker::{AgentParts, Worker, WorkerFactory},
};
use weave_id::SpiffeId;
use weave_transport::LocalListener;

use crate::{
    Upstream, UpstreamError,
    client::{Interface, Loopback},
    worker::SidecarWorker,
};

/// Adds [`upstream`](Self::upstream) to an [`AgentBuilder`].
pub trait SidecarBuilder {
    /// Makes the agent a sidecar: it has no capabilities, and `upstream` does the work.
    fn upstream(self, upstream: Upstream) -> Self;
}

/// Adds [`egress_addr`](Self::egress_addr) to a [`RunningAgent`].
pub trait SidecarAgent {
    /// Where a sidecar takes its upstream's calls to other agents, if it [does](Upstream::egress).
    fn egress_addr(&self) -> Option<SocketAddr>;
}

struct Factory {
    upstream: Upstream,
    egress: Option<LocalListener>,
}

impl SidecarBuilder for AgentBuilder {
    fn upstream(self, upstream: Upstream) -> Self {
        self.worker(Factory { upstream, egress: None })
    }
}

impl SidecarAgent for RunningAgent {
    fn egress_addr(&self) -> Option<SocketAddr> {
        self.worker::<SidecarWorker>()?.egress_addr()
    }
}

#[async_trait]
impl WorkerFactory for Factory {
    async fn prepare(&mut self) -> Result<(), StartError> {
        self.upstream.check()?;
        if let Some(address) = self.upstream.egress {
            let listener = LocalListener::bind(address).await;
            self.egress = Some(listener.map_err(|error| UpstreamError::Egress(address, error))?);
        }
        Ok(())
    }

    fn start(self: Box<Self>, agent: AgentParts) -> Result<Arc<dyn Worker>, StartError> {
        Ok(Arc::new(SidecarWorker::start(self.upstream, self.egress, agent)?))
    }
}

impl From<UpstreamError> for StartError {
    fn from(error: UpstreamError) -> Self {
        Self::Worker(error.into())
    }
}

impl Upstream {
    /// Fetches its card and calls the interface there as `caller`. Says why a sidecar could not use it, if so.
    pub async fn probe(&self, caller: &SpiffeId) -> Result<(), String> {
        let loopback = Loopback::new(&self.url).map_err(|error| error.to_string())?;
        let card = loopback.card().await.map_err(|why| self.trouble(&why))?;
        let interface = Interface::read(&card).map_err(|why| self.trouble(&why))?;
        loopback.try_interface(&interface, caller).await.map_err(|error| self.interface_trouble(&error))
    }
}
