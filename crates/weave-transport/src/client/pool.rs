//! Connections by identity and address.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;
use weave_id::SpiffeId;
use weave_identity::Identity;

use super::{
    ClientSettings, TransportError,
    connection::{Connection, Slot},
    dial::dial,
    error::Endpoint,
};

pub(super) struct Pool {
    pub(super) identity: Identity,
    pub(super) settings: ClientSettings,
    pub(super) closed: CancellationToken,
    pub(super) watcher: std::sync::OnceLock<Arc<dyn crate::HandshakeWatcher>>,
    state: Mutex<State>,
    /// Signalled when a stream or a connection ends, or a connection is added.
    vacancy: Arc<Notify>,
}

#[derive(Default)]
struct State {
    /// A route exists only while it has a connection or a dial, so `max_connections` bounds the map.
    routes: HashMap<Endpoint, Route>,
    /// Connections and dials together.
    sockets: usize,
}

#[derive(Default)]
struct Route {
    connections: Vec<Arc<Connection>>,
    /// The dial under way. It publishes its failure, or just closes on success.
    dial: Option<watch::Receiver<Option<TransportError>>>,
}

enum Offer {
    Slot(Slot),
    OwnDial(oneshot::Receiver<Result<Slot, TransportError>>),
    OthersDial(watch::Receiver<Option<TransportError>>),
    Full,
}

impl Pool {
    pub(super) fn new(identity: Identity, settings: ClientSettings) -> Arc<Self> {
        let closed = CancellationToken::new();
        let (watcher, state, vacancy) = Default::default();
        Arc::new(Self { identity, settings, closed, watcher, state, vacancy })
    }

    pub(super) async fn acquire(self: &Arc<Self>, endpoint: &Endpoint) -> Result<Slot, TransportError> {
        let closed = || TransportError::Closed { target: endpoint.id.clone() };
        let exhausted = || TransportError::PoolExhausted {
            target: endpoint.id.clone(),
            address: endpoint.address.clone(),
            limit: self.settings.max_connections,
        };
        let deadline = Instant::now() + self.settings.pool_timeout;
        loop {
            let vacancy = self.vacancy.notified();
            if self.closed.is_cancelled() {
                return Err(closed());
            }
            match self.offer(endpoint) {
                Offer::Slot(slot) => return Ok(slot),
                Offer::OwnDial(outcome) => return outcome.await.map_err(|_| closed())?,
                _ if Instant::now() >= deadline => return Err(exhausted()),
                Offer::OthersDial(mut dial) => {
                    let _ = dial.changed().await;
                    // Sharing the failure spares the waiters from timing out one after another.
                    if let Some(error) = dial.borrow().clone() {
                        return Err(error);
                    }
                }
                Offer::Full => timeout_at(deadline, vacancy).await.map_err(|_| exhausted())?,
            }
        }
    }

    pub(super) fn connections(&self) -> HashMap<SpiffeId, usize> {
        let mut counts = HashMap::new();
        for (endpoint, route) in &self.state.lock().routes {
            if !route.connections.is_empty() {
                *counts.entry(endpoint.id.clone()).or_default() += route.connections.len();
            }
        }
        counts
    }

    fn offer(self: &Arc<Self>, endpoint: &Endpoint) -> Offer {
        let mut state = self.state.lock();
        if let Some(route) = state.routes.get(endpoint) {
            let max_streams = self.settings.max_streams_per_connection;
            if let Some(slot) = route.connections.iter().find_map(|c| c.reuse(max_streams, &self.vacancy)) {
                return Offer::Slot(slot);
            }
            if let Some(dial) = &route.dial {
                return Offer::OthersDial(dial.clone());
            }
        }
        if state.sockets >= self.settings.max_connections {
            let connections = state.routes.values().flat_map(|route| &route.connections);
            let idle = connections.filter_map(|connection| Some((connection.idle_since()?, connection)));
            if let Some((_, longest_idle)) = idle.min_by_key(|(since, _)| *since) {
                longest_idle.retire();
            }
            return Offer::Full;
        }
        let (failure, dial) = watch::channel(None);
        let (first, outcome) = oneshot::channel();
        state.sockets += 1;
        state.routes.entry(endpoint.clone()).or_default().dial = Some(dial);
        drop(state);
        // In a task of its own, so that a caller who gives up does not fail the others who wait.
        let place = Place { pool: self.clone(), endpoint: endpoint.clone(), connection: None };
        tokio::spawn(place.run(first, failure));
        Offer::OwnDial(outcome)
    }
}

/// One of the pool's sockets, from dial to close. Dropping it frees the place.
struct Place {
    pool: Arc<Pool>,
    endpoint: Endpoint,
    connection: Option<Arc<Connection>>,
}

impl Place {
    async fn run(
        mut self,
        first: oneshot::Sender<Result<Slot, TransportError>>,
        failure: watch::Sender<Option<TransportError>>,
    ) {
        let pool = self.pool.clone();
        let closed = pool.closed.child_token();
        let dialling = Box::pin(dial(&pool.identity, &self.endpoint, &pool.settings, pool.watcher.get()));
        let Some(outcome) = closed.run_until_cancelled(dialling).await else { return };
        let (connection, driver) = match outcome {
            Ok((connection, driver)) => (Arc::new(connection), driver),
            Err(error) => {
                // Freed first, so that a retry dials anew and does not read this failure again.
                drop(self);
                failure.send_replace(Some(error.clone()));
                let _ = first.send(Err(error));
                return;
            }
        };
        let slot = connection.first_slot(&pool.vacancy);
        if let Some(route) = pool.state.lock().routes.get_mut(&self.endpoint) {
            route.dial = None;
            route.connections.push(connection.clone());
        }
        self.connection = Some(connection.clone());
        let _ = first.send(Ok(slot));
        drop(failure);
        pool.vacancy.notify_waiters();
        connection.supervise(driver, pool.settings.idle_timeout, closed).await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.sockets -= 1;
        if let Some(route) = state.routes.get_mut(&self.endpoint) {
            match &self.connection {
                Some(ours) => route.connections.retain(|connection| !Arc::ptr_eq(connection, ours)),
                None => route.dial = None,
            }
            if route.connections.is_empty() && route.dial.is_none() {
                state.routes.remove(&self.endpoint);
            }
        }
        drop(state);
        self.pool.vacancy.notify_waiters();
    }
}
