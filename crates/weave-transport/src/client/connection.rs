//! One pooled connection and the count of its streams.

use std::{
    sync::{Arc, OnceLock},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Full;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{TransportError, alert::Refusal, dial::Driver, error::Endpoint};
use crate::trust::{Freshness, Trust};

pub(super) struct Connection {
    pub(super) endpoint: Endpoint,
    pub(super) trust: Trust,
    usage: Mutex<Usage>,
    /// Wakes the supervisor when a retired connection has no stream left.
    spent: Notify,
    refusal: Refusal,
    /// Why we cut the connection, if we did.
    cut: OnceLock<String>,
}

pub(super) enum Sender {
    Http1(hyper::client::conn::http1::SendRequest<Full<Bytes>>),
    Http2(h2::client::SendRequest<Bytes>),
}

struct Usage {
    /// An HTTP/1.1 sender is lent to its one request, and comes back only if it can be used again.
    sender: Option<Sender>,
    streams: usize,
    idle_since: Instant,
    /// Takes no new request, and closes when the open ones end.
    retired: bool,
}

/// The right to one stream on a connection.
pub(super) struct Slot {
    pub(super) connection: Arc<Connection>,
    /// Present while the sender is fit for another request.
    pub(super) sender: Option<Sender>,
    vacancy: Arc<Notify>,
}

impl Connection {
    pub(super) fn new(endpoint: Endpoint, trust: Trust, sender: Sender, refusal: Refusal) -> Self {
        let usage = Usage { sender: Some(sender), streams: 0, idle_since: Instant::now(), retired: false };
        Self {
            endpoint,
            trust,
            usage: Mutex::new(usage),
            spent: Notify::new(),
            refusal,
            cut: OnceLock::new(),
        }
    }

    /// Takes a slot if one is free and the connection is still a good place for a new request.
    pub(super) fn reuse(self: &Arc<Self>, max_streams: usize, vacancy: &Arc<Notify>) -> Option<Slot> {
        let mut usage = self.usage.lock();
        let streams = usage.streams;
        if usage.retired || streams >= max_streams {
            return None;
        }
        let open = match usage.sender.as_mut()? {
            Sender::Http1(sender) => !sender.is_closed(),
            Sender::Http2(sender) if streams >= sender.current_max_send_streams() => return None,
            // This handle never sends, so it is ready unless the connection failed or got a GOAWAY.
            Sender::Http2(sender) => {
                matches!(sender.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(())))
            }
        };
        if open && matches!(self.trust.check(), Ok(Freshness::Fresh)) {
            return Some(self.occupy(&mut usage, vacancy));
        }
        drop(usage);
        self.retire();
        None
    }

    /// The slot of the request for which the connection was dialled.
    pub(super) fn first_slot(self: &Arc<Self>, vacancy: &Arc<Notify>) -> Slot {
        self.occupy(&mut self.usage.lock(), vacancy)
    }

    pub(super) fn retire(&self) {
        self.usage.lock().retired = true;
        self.spent.notify_one();
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.streams == 0).then_some(usage.idle_since)
    }

    /// Drives the connection until it ends, is no longer needed or loses its trust.
    pub(super) async fn supervise(
        &self,
        mut driver: Driver,
        idle_timeout: Duration,
        closed: CancellationToken,
    ) {
        let cut = tokio::select! {
            biased;
            () = closed.cancelled() => Some("the transport was closed".to_owned()),
            lapse = self.trust.lapsed() => Some(lapse.to_string()),
            reason = &mut driver => reason.map(str::to_owned),
            () = self.unused(idle_timeout) => None,
        };
        self.retire();
        if let Some(reason) = cut {
            tracing::info!(peer = %self.endpoint.id, reason, "connection cut");
            self.cut.get_or_init(|| reason);
        }
    }

    pub(super) fn refusal(&self) -> Option<TransportError> {
        self.refusal.get().map(|alert| self.endpoint.refused(*alert))
    }

    pub(super) fn cut(&self) -> Option<TransportError> {
        self.cut.get().map(|reason| self.endpoint.lost(reason))
    }

    /// Names the real cause of a failed stream, where we know more than the HTTP layer does.
    pub(super) fn explain(&self, error: impl ToString) -> TransportError {
        self.refusal().or_else(|| self.cut()).unwrap_or_else(|| match self.trust.check() {
            Err(lapse) => self.endpoint.lost(lapse),
            Ok(_) => self.endpoint.lost(error),
        })
    }

    fn occupy(self: &Arc<Self>, usage: &mut Usage, vacancy: &Arc<Notify>) -> Slot {
        usage.streams += 1;
        let sender = match &usage.sender {
            Some(Sender::Http2(sender)) => Some(Sender::Http2(sender.clone())),
            _ => usage.sender.take(),
        };
        Slot { connection: self.clone(), sender, vacancy: vacancy.clone() }
    }

    async fn unused(&self, idle_timeout: Duration) {
        loop {
            let wait = {
                let mut usage = self.usage.lock();
                let idle = if usage.streams == 0 { usage.idle_since.elapsed() } else { Duration::ZERO };
                if usage.streams == 0 && (usage.retired || idle >= idle_timeout) {
                    // Under the same lock, so that no request slips on as the connection closes.
                    usage.retired = true;
                    return;
                }
                idle_timeout - idle
            };
            let _ = timeout(wait, self.spent.notified()).await;
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut usage = self.connection.usage.lock();
        usage.streams -= 1;
        if usage.sender.is_none() {
            usage.sender = self.sender.take();
            usage.retired |= usage.sender.is_none();
        }
        if usage.streams == 0 {
            usage.idle_since = Instant::now();
            if usage.retired {
                self.connection.spent.notify_one();
            }
        }
        drop(usage);
        self.vacancy.notify_waiters();
    }
}
