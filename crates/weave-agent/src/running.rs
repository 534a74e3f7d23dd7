use std::{any::Any, io, net::SocketAddr, slice, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, timeout},
};
use weave_a2a::AgentCard;
use weave_client::{Health, Outbound, PendingCall};
use weave_guard::quota;
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_transport::{Listener, Server};

use crate::{
    CapabilityInfo,
    assembly::Parts,
    backend::TaskBackend,
    service::{RunningServices, Servers, Serving},
    worker::Worker,
};

/// Once every task has ended, this is how long its last words have to reach the callers.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// An agent that is serving. Dropping it stops it at once; [`stop`](Self::stop) drains first.
#[must_use = "dropping a running agent stops it"]
pub struct RunningAgent {
    identity: Identity,
    backend: Arc<TaskBackend>,
    capabilities: Vec<CapabilityInfo>,
    outbound: Outbound,
    address: SocketAddr,
    servers: Arc<Mutex<Option<Servers>>>,
    drain_timeout: Duration,
    services: RunningServices,
}

impl RunningAgent {
    pub(crate) fn serving(parts: Parts, inside: Listener, outside: Option<Listener>) -> Self {
        let Parts { identity, backend, capabilities, outbound, bindings, drain_timeout, services, lifecycle } =
            parts;
        let (inside, outside) = (lifecycle.watch(inside), outside.map(|listener| lifecycle.watch(listener)));
        let respond = move |peer, request| {
            let bindings = bindings.clone();
            // Boxed at once, since the layers that pass it on would each copy it.
            Box::pin(quota::limited(async move { bindings.respond(peer, request).await }))
        };
        let address = outside.as_ref().unwrap_or(&inside).local_addr();
        let outside = outside.map(|listener| listener.serve(respond.clone()));
        match outside {
            Some(_) => tracing::info!(%address, spiffe_id = %identity.id(), "listening"),
            None => tracing::info!(spiffe_id = %identity.id(), "serving its mesh"),
        }
        let exposed = outside.is_some().then_some(address);
        let servers = Arc::new(Mutex::new(Some(Servers { inside: inside.serve(respond), outside })));
        let serving =
            Serving { backend: backend.clone(), address: exposed, servers: Arc::downgrade(&servers) };
        let services = services.spawn(outbound.clone(), serving, lifecycle);
        Self { identity, backend, capabilities, outbound, address, servers, drain_timeout, services }
    }

    /// Who the agent is.
    pub fn id(&self) -> &SpiffeId {
        self.identity.id()
    }

    /// Where it listens. The port is 0 for an internal member of a mesh, which has none.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// What it can do.
    pub fn capabilities(&self) -> impl Iterator<Item = &CapabilityInfo> {
        self.capabilities.iter()
    }

    /// Its [worker](crate::AgentBuilder::worker), if that is a `W`.
    pub fn worker<W: Worker>(&self) -> Option<&W> {
        (self.backend.worker() as &dyn Any).downcast_ref()
    }

    /// The value of that type which it was [given](crate::AgentBuilder::provide), if any.
    pub fn provided<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.backend.services.provided.get()
    }

    /// Its public card, signed unless the agent has no valid SVID.
    pub fn card(&self) -> Arc<AgentCard> {
        self.backend.current_card()
    }

    /// Its way to other agents.
    pub fn outbound(&self) -> &Outbound {
        &self.outbound
    }

    /// Calls a capability of another agent, or one of its own. See [`Outbound::call`].
    pub fn call<I: Serialize + ?Sized, O: DeserializeOwned>(
        &self,
        target: &str,
        capability: &str,
        input: &I,
    ) -> PendingCall<O> {
        self.outbound.call(target, capability, input)
    }

    /// Asks each component how it is.
    pub async fn health(&self) -> Health {
        let is_serving = self.servers.lock().as_ref().is_some_and(Servers::are_running);
        self.backend.health(is_serving).await
    }

    /// Takes no more calls, lets running tasks end within the drain timeout, then closes every connection.
    pub async fn stop(&self) {
        stop_together(slice::from_ref(self)).await;
    }

    /// Serves until SIGINT or SIGTERM, then [stops](Self::stop). A second signal cuts the drain short.
    pub async fn run_until_signal(&self) -> io::Result<()> {
        self.run_until(StopSignals::catch()?).await;
        Ok(())
    }

    pub(crate) async fn run_until(&self, signals: StopSignals) {
        signals.stop(slice::from_ref(self)).await;
    }
}

/// Stops agents that may need each other to finish their work. All get the longest of their drain timeouts.
pub(crate) async fn stop_together(agents: &[RunningAgent]) {
    agents.iter().for_each(|agent| agent.services.begin_drain());
    let (agents, servers): (Vec<_>, Vec<_>) =
        agents.iter().filter_map(|agent| Some((agent, agent.servers.lock().take()?))).unzip();
    servers.iter().flat_map(|servers| &servers.outside).for_each(Server::stop_accepting);
    let patience = agents.iter().map(|agent| agent.drain_timeout).max().unwrap_or_default();
    let began = Instant::now();
    // An agent that has settled may be given more work by one that has not, so all must be quiet at once.
    let settle = async {
        while join_all(agents.iter().map(|agent| agent.backend.engine.settle())).await.contains(&true) {}
    };
    // The other half is kept for durable tasks to reach the end of a step.
    timeout(patience / 2, settle).await.ok();
    let left = patience.saturating_sub(began.elapsed());
    join_all(agents.iter().map(|agent| agent.backend.drain(left))).await;
    let servers = servers.into_iter().flat_map(|Servers { inside, outside }| [Some(inside), outside]);
    let flushes: Vec<_> = servers.flatten().map(|server| server.shutdown(FLUSH_TIME)).collect();
    join_all(flushes).await;
    // Before the transports close, as a service's last words may be a call.
    join_all(agents.iter().map(|agent| agent.services.stop())).await;
    for agent in agents {
        agent.outbound.transport().close();
        tracing::info!(spiffe_id = %agent.id(), "stopped");
    }
}

pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    /// Stops `agents` at the first signal, and cuts their drain short at the second.
    pub(crate) async fn stop(mut self, agents: &[RunningAgent]) {
        self.next().await;
        let mut stopping = std::pin::pin!(stop_together(agents));
        tokio::select! {
            () = &mut stopping => return,
            () = self.next() => agents.iter().for_each(|agent| agent.backend.halt()),
        }
        stopping.await;
    }

    async fn next(&mut self) {
        tokio::select! { _ = self.interrupt.recv() => {}, _ = self.terminate.recv() => {} }
    }
}

impl Drop for RunningAgent {
    fn drop(&mut self) {
        self.backend.halt();
    }
}

impl std::fmt::Debug for RunningAgent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RunningAgent")
            .field("id", self.id())
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
