use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::signal::unix::{Signal, SignalKind, signal};
use weave_a2a::AgentCard;
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_transport::{Listener, Server};

use crate::{CapabilityInfo, Health, Outbound, PendingCall, assembly::Parts, inbound::Guard};

/// Once every task has ended, this is how long its last words have to reach the callers.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// An agent that is serving. Dropping it stops it at once; [`stop`](Self::stop) drains first.
#[must_use = "dropping a running agent stops it"]
pub struct RunningAgent {
    identity: Identity,
    guard: Arc<Guard>,
    outbound: Outbound,
    address: SocketAddr,
    server: Mutex<Option<Server>>,
    drain_timeout: Duration,
}

impl RunningAgent {
    pub(crate) fn serving(parts: Parts, listener: Listener) -> Self {
        let Parts { identity, guard, outbound, bindings, drain_timeout } = parts;
        let server = listener.serve(move |peer, request| {
            let bindings = bindings.clone();
            async move { bindings.respond(peer, request).await }
        });
        tracing::info!(address = %server.local_addr(), spiffe_id = %identity.id(), "listening");
        Self {
            identity,
            guard,
            outbound,
            address: server.local_addr(),
            server: Mutex::new(Some(server)),
            drain_timeout,
        }
    }

    /// Who the agent is.
    pub fn id(&self) -> &SpiffeId {
        self.identity.id()
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// What it can do.
    pub fn capabilities(&self) -> impl Iterator<Item = &CapabilityInfo> {
        self.guard.checkpoint.registry.infos()
    }

    /// Its public card, signed unless the agent has no valid SVID.
    pub fn card(&self) -> Arc<AgentCard> {
        self.guard.card.signed().unwrap_or_else(|_| self.guard.card.unsigned.clone())
    }

    /// Its way to other agents.
    pub fn outbound(&self) -> &Outbound {
        &self.outbound
    }

    /// Calls a capability of another agent. See [`Outbound::call`].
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
        let is_serving = self.server.lock().as_ref().is_some_and(Server::is_running);
        self.guard.health(is_serving).await
    }

    /// Takes no more calls, lets running tasks end within the drain timeout, then closes every connection.
    pub async fn stop(&self) {
        let Some(server) = self.server.lock().take() else { return };
        server.stop_accepting();
        self.guard.drain(self.drain_timeout).await;
        server.shutdown(FLUSH_TIME).await;
        self.outbound.transport().close();
        tracing::info!(spiffe_id = %self.id(), "stopped");
    }

    /// Serves until SIGINT or SIGTERM, then [stops](Self::stop). A second signal cuts the drain short.
    pub async fn run_until_signal(&self) -> io::Result<()> {
        self.run_until(StopSignals::catch()?).await;
        Ok(())
    }

    pub(crate) async fn run_until(&self, mut signals: StopSignals) {
        signals.next().await;
        let mut stopping = std::pin::pin!(self.stop());
        tokio::select! {
            () = &mut stopping => return,
            () = signals.next() => self.guard.halt(),
        }
        stopping.await;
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

    async fn next(&mut self) {
        tokio::select! { _ = self.interrupt.recv() => {}, _ = self.terminate.recv() => {} }
    }
}

impl Drop for RunningAgent {
    fn drop(&mut self) {
        self.guard.halt();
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
