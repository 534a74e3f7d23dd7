//! Everything that happens to a caller before it is known.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    sync::oneshot,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    Shared,
    acceptor::{Caller, Origin},
};
use crate::{
    Handshake,
    socket::{self, Stream},
    tls::{self, PeerVerifier},
    trust::Trust,
};

const LINGER: Duration = Duration::from_secs(2);
const LINGER_BYTES: u64 = 8 << 20;

/// The handshakes under way, oldest first.
///
/// When full it evicts and never refuses: otherwise callers that stall could lock everyone else out.
pub(super) struct PendingHandshakes {
    limit: usize,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    issued: u64,
    /// Dropping a sender evicts its handshake.
    places: BTreeMap<u64, oneshot::Sender<()>>,
}

pub(super) struct Ticket {
    pending: Arc<PendingHandshakes>,
    number: u64,
    evicted: oneshot::Receiver<()>,
}

impl PendingHandshakes {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, queue: Mutex::default() })
    }

    pub(super) fn admit(self: &Arc<Self>) -> Ticket {
        let (place, evicted) = oneshot::channel();
        let mut queue = self.queue.lock();
        if queue.places.len() >= self.limit {
            queue.places.pop_first();
        }
        queue.issued += 1;
        let number = queue.issued;
        queue.places.insert(number, place);
        Ticket { pending: self.clone(), number, evicted }
    }

    pub(super) fn evict_older_half(&self) {
        let places = &mut self.queue.lock().places;
        for _ in 0..places.len() / 2 {
            places.pop_first();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.pending.queue.lock().places.remove(&self.number);
    }
}

impl Ticket {
    /// Runs a part of the handshake, unless it is too slow or is evicted.
    pub(super) async fn hold<T>(
        &mut self,
        limit: Duration,
        part: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::select! {
            biased;
            outcome = timeout(limit, part) => outcome.unwrap_or_else(|_| Err(Failure::because("it took too long"))),
            _ = &mut self.evicted => Err(Failure::because("it was the oldest of too many")),
        }
    }

    /// Logs why the handshake failed, and sees its alert off.
    pub(super) async fn turn_away(mut self, remote: Origin, failure: Failure) {
        match failure {
            Failure::HungUp => tracing::debug!(%remote, "the caller hung up during the handshake"),
            Failure::Refused { reason, alerted } => {
                tracing::warn!(%remote, reason, "handshake refused");
                if let Some(stream) = alerted {
                    tokio::select! {
                        _ = timeout(LINGER, linger(stream)) => {}
                        _ = &mut self.evicted => {}
                    }
                }
            }
        }
    }
}

pub(super) async fn accept(
    server: &Shared,
    caller: Caller,
    mut ticket: Ticket,
) -> Option<(TlsStream<Stream>, Trust)> {
    let remote = caller.origin();
    let negotiated = ticket.hold(server.settings.handshake_timeout, negotiate(server, caller)).await;
    let verdict = match &negotiated {
        Ok((_, trust)) => Some(Ok(trust.peer())),
        Err(Failure::Refused { reason, .. }) => Some(Err(reason.as_str())),
        Err(Failure::HungUp) => None,
    };
    if let (Some(watcher), Some(outcome)) = (&server.watcher, verdict) {
        watcher.ended(&Handshake { address: &remote.to_string(), expected: None, outcome });
    }
    match negotiated {
        Ok(established) => return Some(established),
        Err(failure) => ticket.turn_away(remote, failure).await,
    }
    None
}

pub(super) enum Failure {
    /// What a TCP health check looks like, so not worth a warning.
    HungUp,
    Refused {
        reason: String,
        alerted: Option<Stream>,
    },
}

impl Failure {
    pub(super) fn because(reason: impl ToString) -> Self {
        Self::Refused { reason: reason.to_string(), alerted: None }
    }
}

async fn negotiate(server: &Shared, caller: Caller) -> Result<(TlsStream<Stream>, Trust), Failure> {
    let identity = &server.identity;
    let bundles = identity.bundles();
    let own = identity.svid();
    let verifier = PeerVerifier::any_trusted(identity.clone());
    let config = tls::server_config(own.as_ref().ok(), verifier.clone()).map_err(Failure::because)?;
    let config = Arc::new(config);
    let handshake = match caller {
        Caller::Remote(socket, _) => {
            let stream = socket::tuned(socket, server.settings.keep_alive_interval);
            TlsAcceptor::from(config).accept(stream.map_err(|_| Failure::HungUp)?)
        }
        Caller::Local(pipe) => TlsAcceptor::from(config).accept(Box::new(pipe) as Stream),
        Caller::Routed(start, _) => start.into_stream(config),
    };
    match handshake.into_fallible().await {
        Ok(stream) => {
            let peer = verifier.peer().ok_or_else(|| Failure::because("the caller was not verified"))?;
            Ok((stream, Trust::new(identity.clone(), bundles, own.map_err(Failure::because)?, peer)))
        }
        Err((error, _)) if error.kind() != io::ErrorKind::InvalidData => Err(Failure::HungUp),
        Err((error, socket)) => {
            let reason = match (own, verifier.rejection()) {
                (Err(missing), _) => format!("we have no identity: {missing}"),
                (_, Some(rejection)) => rejection.to_string(),
                _ => error.to_string(),
            };
            Err(Failure::Refused { reason, alerted: Some(socket) })
        }
    }
}

/// A TLS 1.3 client sends its request before it hears that it was refused. Closing with that unread
/// would send a reset, which can destroy the alert.
async fn linger(mut socket: Stream) -> io::Result<u64> {
    socket.shutdown().await?;
    io::copy(&mut socket.take(LINGER_BYTES), &mut io::sink()).await
}
