//! The calling side: resolve, take a pooled connection, send, and retry where that is safe.

mod alert;
mod body;
mod breaker;
mod connection;
mod dial;
mod error;
mod exchange;
mod pool;
mod settings;

use std::{collections::HashMap, fmt, sync::Arc};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use http::{Method, Request, Response, Uri};
use tokio::time::{sleep, timeout};
use tokio_util::sync::DropGuard;
use weave_id::SpiffeId;
use weave_identity::{Identity, VerifiedPeer};

pub use self::{body::ResponseBody, breaker::CircuitState, error::TransportError, settings::ClientSettings};
use self::{
    breaker::{Breakers, Verdict},
    connection::{Sender, Slot},
    error::Endpoint,
    exchange::{Failure, exchange},
    pool::Pool,
};
use crate::{Address, ResolveError, Resolver, Switchboard};

/// How many connections may turn a request away unprocessed before that counts as a failed attempt.
const MAX_TURNED_AWAY: u32 = 8;
/// How many of a target's addresses one attempt may dial.
const MAX_ADDRESSES: usize = 8;

/// Whether it does harm for the peer to act on a request twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repeat {
    /// It does none: also retry after a lost connection and on 502, 503 and 504.
    Safe,
    /// It may: retry only when the peer provably did not act on it.
    Unsafe,
    /// It does none, and the caller is picking up a broken call on a schedule of its own. The request is
    /// tried once, and the circuit neither stops it nor counts its failure, so that a peer's short restart
    /// does not cost a whole recovery period.
    Resuming,
}

/// Calls peers by SPIFFE ID over pooled mutual TLS. Clones share the pool.
///
/// The connections close once every clone and every response body has been dropped.
#[derive(Clone)]
pub struct Transport {
    pool: Arc<Pool>,
    resolver: Arc<dyn Resolver>,
    breakers: Arc<Breakers>,
    close_on_drop: Arc<DropGuard>,
    port: Option<u16>,
    switchboard: Switchboard,
}

type Outcome = Result<Response<ResponseBody>, TransportError>;

impl Transport {
    /// Makes a transport. Nothing is dialled until the first call.
    pub fn new(identity: Identity, resolver: Arc<dyn Resolver>, settings: ClientSettings) -> Self {
        let breakers = Arc::new(Breakers::new(&settings));
        let pool = Pool::new(identity, settings);
        Self {
            close_on_drop: Arc::new(pool.closed.clone().drop_guard()),
            pool,
            resolver,
            breakers,
            port: None,
            switchboard: Switchboard::default(),
        }
    }

    /// Tells `watcher` how each handshake of this pool ends. A pool keeps the first that it is given.
    pub fn report_handshakes(&self, watcher: Arc<dyn crate::HandshakeWatcher>) {
        self.pool.watcher.get_or_init(|| watcher);
    }

    /// A clone that dials each target's resolved host on `port`, for a peer with a second listener.
    /// Whoever answers there must prove the target's identity all the same.
    #[must_use]
    pub fn on_port(&self, port: u16) -> Self {
        Self { port: Some(port), ..self.clone() }
    }

    /// A clone that reaches the listeners of `switchboard` with no socket, and never asks the resolver about them.
    #[must_use]
    pub fn with_switchboard(&self, switchboard: Switchboard) -> Self {
        Self { switchboard, ..self.clone() }
    }

    /// Sends `request` to `target` and waits for the response's headers.
    ///
    /// Only the path and query of the request's URI are used. The wait for the response has no deadline:
    /// wrap the call in yours. Dropping the future cancels the request and harms no other.
    pub async fn send(
        &self,
        target: &SpiffeId,
        mut request: Request<Bytes>,
        repeat: Repeat,
    ) -> Result<Response<ResponseBody>, TransportError> {
        exchange::normalize(&mut request);
        if repeat == Repeat::Resuming {
            return self.attempt(target, &request).await;
        }
        let mut pass = self.breakers.admit(target)?;
        let settings = &self.pool.settings;
        let retries = if pass.is_probe() { 0 } else { settings.max_attempts - 1 };
        let mut ceilings = ExponentialBuilder::new()
            .with_min_delay(settings.backoff_base)
            .with_max_delay(settings.backoff_max)
            .with_max_times(retries as usize)
            .build();
        let mut lost = None;
        loop {
            let outcome = self.attempt(target, &request).await;
            let (verdict, retry) = judge(&outcome, repeat);
            pass.verdict = verdict;
            let Some(ceiling) = ceilings.next().filter(|_| retry) else {
                // The last failure may say that nothing was sent, although an earlier try reached the peer.
                return match (lost, outcome) {
                    (Some(_), Ok(mut response)) if !retry => {
                        response.extensions_mut().insert(AfterLostTry);
                        Ok(response)
                    }
                    (lost, outcome) => lost.map_or(outcome, Err),
                };
            };
            lost =
                outcome.err().filter(|error| matches!(error, TransportError::ConnectionLost { .. })).or(lost);
            // Full jitter. That of backon only adds to the delay, which would overshoot the maximum.
            let pause = sleep(ceiling.mul_f64(fastrand::f64()));
            self.pool.closed.run_until_cancelled(pause).await;
        }
    }

    /// Proves that `target` is there and accepts our identity. Tries once, whatever its circuit says.
    pub async fn connect(&self, target: &SpiffeId) -> Result<VerifiedPeer, TransportError> {
        let mut endpoint = self.resolve(target).await?;
        let slot = self.slot(&mut endpoint).await?;
        if matches!(slot.sender, Some(Sender::Http2(_))) {
            return Ok(slot.connection.trust.peer().clone());
        }
        drop(slot);
        // HTTP/1.1 has no ping, and only an answer shows that the peer took our certificate.
        let mut request = Request::new(Bytes::new());
        *request.method_mut() = Method::OPTIONS;
        *request.uri_mut() = Uri::from_static("*");
        let response = timeout(self.pool.settings.connect_timeout, self.attempt(target, &request)).await;
        Ok(response.map_err(|_| endpoint.unreachable("no answer in time"))??.body().peer().clone())
    }

    /// Who calls are made as.
    pub fn identity(&self) -> &Identity {
        &self.pool.identity
    }

    /// How many connections are open to each target.
    pub fn connections(&self) -> HashMap<SpiffeId, usize> {
        self.pool.connections()
    }

    /// The circuit of each target whose last call failed. Every other is closed.
    pub fn circuits(&self) -> Vec<(SpiffeId, CircuitState)> {
        self.breakers.states()
    }

    /// Cuts every connection, for all clones. Later calls fail with [`TransportError::Closed`].
    pub fn close(&self) {
        self.pool.closed.cancel();
    }

    async fn attempt(&self, target: &SpiffeId, request: &Request<Bytes>) -> Outcome {
        let mut endpoint = self.resolve(target).await?;
        let mut turned_away = 0;
        loop {
            match exchange(self.slot(&mut endpoint).await?, request).await {
                Ok(mut response) => {
                    response.body_mut().pool = Some(self.close_on_drop.clone());
                    return Ok(response);
                }
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Unprocessed(_)) if turned_away < MAX_TURNED_AWAY => turned_away += 1,
                Err(Failure::Unprocessed(reason)) => return Err(endpoint.unreachable(reason)),
            }
        }
    }

    /// Room on a connection to `endpoint`, which becomes another replica if it cannot be had.
    async fn slot(&self, endpoint: &mut Endpoint) -> Result<Slot, TransportError> {
        let mut tried = Vec::new();
        loop {
            let error = match self.pool.acquire(endpoint).await {
                Err(
                    error @ (TransportError::Unreachable { .. }
                    | TransportError::PeerWithoutIdentity { .. }
                    | TransportError::WrongIdentity { .. }
                    | TransportError::UntrustedPeer { .. }
                    | TransportError::Refused { .. }),
                ) => error,
                outcome => return outcome,
            };
            tried.push(endpoint.address.clone());
            if !self.resolver.avoid(&endpoint.id, &endpoint.address) || tried.len() == MAX_ADDRESSES {
                return Err(error);
            }
            match self.resolve(&endpoint.id).await {
                Ok(other) if !tried.contains(&other.address) => *endpoint = other,
                _ => return Err(error),
            }
        }
    }

    async fn resolve(&self, target: &SpiffeId) -> Result<Endpoint, TransportError> {
        if let line @ Some(_) = self.switchboard.line(target) {
            return Ok(Endpoint { id: target.clone(), address: Address::this_process(), line });
        }
        let address = timeout(self.pool.settings.connect_timeout, self.resolver.resolve(target))
            .await
            .unwrap_or_else(|elapsed| Err(ResolveError::unavailable(elapsed)))
            .map_err(|reason| TransportError::Unresolved { target: target.clone(), reason })?;
        let mut endpoint = Endpoint { id: target.clone(), address, line: None };
        if let Some(port) = self.port {
            endpoint.address =
                endpoint.address.with_port(port).map_err(|error| endpoint.unreachable(error))?;
        }
        Ok(endpoint)
    }
}

/// In the extensions of a response to a repeat. The peer may have acted on an earlier try, whatever it says now.
#[derive(Debug, Clone, Copy)]
pub struct AfterLostTry;

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").field("id", self.pool.identity.id()).finish_non_exhaustive()
    }
}

/// What an attempt says about the target's health, and whether to try again.
fn judge(outcome: &Outcome, repeat: Repeat) -> (Verdict, bool) {
    let safe = repeat == Repeat::Safe;
    match outcome {
        // A peer that names a wait is there, and its caller decides whether to wait that long.
        Ok(response) if response.status() == 503 && response.headers().contains_key("retry-after") => {
            (Verdict::Healthy, false)
        }
        Ok(response) if matches!(response.status().as_u16(), 502..=504) => (Verdict::Failing, safe),
        Ok(_) => (Verdict::Healthy, false),
        Err(TransportError::Unreachable { .. } | TransportError::PeerWithoutIdentity { .. }) => {
            (Verdict::Failing, true)
        }
        Err(TransportError::ConnectionLost { .. }) => (Verdict::Failing, safe),
        Err(error @ TransportError::Unresolved { .. }) => (Verdict::Unknown, error.is_transient()),
        Err(_) => (Verdict::Unknown, false),
    }
}
