//! The queue of spans, and the task that empties it.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::trace::SpanExporter as _;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::FinishedSpan;

const BATCH_SPANS: usize = 512;
/// How long a span waits for others to travel with.
const BATCH_DELAY: Duration = Duration::from_secs(1);
/// For one batch, with the client's own retries.
const BATCH_TIMEOUT: Duration = Duration::from_secs(30);
const FLUSH_TIME: Duration = Duration::from_secs(3);
const WARNING_PAUSE: Duration = Duration::from_secs(60);
/// W3C trace context keeps these bits of a trace's ID random.
const RANDOM_BITS: u32 = 56;

/// Takes spans without ever waiting. Cheap to clone.
#[derive(Debug, Clone)]
pub struct SpanQueue {
    spans: mpsc::Sender<FinishedSpan>,
    dropped: Arc<AtomicU64>,
    sampled_below: u64,
}

/// Sends what its [`SpanQueue`] takes, once it [runs](Self::run).
#[derive(Debug)]
#[must_use = "nothing is exported until it runs"]
pub struct OtlpExporter {
    client: SpanExporter,
    endpoint: String,
    spans: mpsc::Receiver<FinishedSpan>,
    batch_size: usize,
    /// Taken from the queue, and not yet known to have arrived.
    in_flight: usize,
    dropped: Arc<AtomicU64>,
    /// How many of the dropped the log has told of, and when it last did.
    reported: (u64, Option<Instant>),
}

pub(super) fn queue(
    client: SpanExporter,
    endpoint: String,
    size: usize,
    rate: f64,
) -> (SpanQueue, OtlpExporter) {
    let (sender, spans) = mpsc::channel(size);
    let dropped = Arc::<AtomicU64>::default();
    let sampled_below = (rate * (1_u64 << RANDOM_BITS) as f64) as u64;
    let queue = SpanQueue { spans: sender, dropped: dropped.clone(), sampled_below };
    let batch_size = size.min(BATCH_SPANS);
    (queue, OtlpExporter { client, endpoint, spans, batch_size, in_flight: 0, dropped, reported: (0, None) })
}

impl SpanQueue {
    /// Whether the trace is within the sample rate. Only its ID counts, so processes with one rate agree.
    pub fn samples(&self, trace_id: [u8; 16]) -> bool {
        u128::from_be_bytes(trace_id) % (1 << RANDOM_BITS) < u128::from(self.sampled_below)
    }

    /// Queues a span. If there is no room, it is not even made.
    pub fn offer(&self, span: impl FnOnce() -> FinishedSpan) {
        match self.spans.try_reserve() {
            Ok(room) => room.send(span()),
            Err(_) => {
                self.dropped.fetch_add(1, Relaxed);
            }
        }
    }

    /// How many spans found no room, or were in a batch that did not arrive.
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }
}

impl OtlpExporter {
    /// Exports until `stop` is ready or the queue's last clone is gone. After `stop`, what is left has three seconds.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let stopping = CancellationToken::new();
        {
            let mut exporting = pin!(self.export_all(&stopping));
            tokio::select! {
                () = &mut exporting => {}
                () = stop => {
                    stopping.cancel();
                    timeout(FLUSH_TIME, exporting).await.ok();
                }
            }
        }
        self.dropped.fetch_add((self.in_flight + self.spans.len()) as u64, Relaxed);
        self.reported.1 = None;
        self.report_losses("the export has ended");
    }

    async fn export_all(&mut self, stopping: &CancellationToken) {
        loop {
            let batch = self.next_batch(stopping).await;
            if batch.is_empty() {
                return;
            }
            self.in_flight = batch.len();
            let sending = self.client.export(batch.into_iter().map(|span| *span.0).collect());
            let trouble = match timeout(BATCH_TIMEOUT, sending).await {
                Ok(Ok(())) => None,
                Ok(Err(error)) => Some(error.to_string()),
                Err(_) => Some("the collector gave no answer in time".to_owned()),
            };
            let sent = std::mem::take(&mut self.in_flight);
            if trouble.is_some() {
                self.dropped.fetch_add(sent as u64, Relaxed);
            }
            self.report_losses(trouble.as_deref().unwrap_or("the queue was full, or the collector was away"));
        }
    }

    /// Empty once there will be no more.
    async fn next_batch(&mut self, stopping: &CancellationToken) -> Vec<FinishedSpan> {
        let (mut batch, mut due) = (Vec::new(), None);
        while batch.len() < self.batch_size {
            let is_stopping = stopping.is_cancelled();
            if is_stopping {
                self.spans.close();
            }
            let room = self.batch_size - batch.len();
            let receiving = async {
                let more = self.spans.recv_many(&mut batch, room);
                match due {
                    Some(due) => timeout_at(due, more).await.unwrap_or(0),
                    None => more.await,
                }
            };
            let received = match is_stopping {
                true => Some(receiving.await),
                false => stopping.run_until_cancelled(receiving).await,
            };
            if received == Some(0) {
                break;
            }
            due.get_or_insert_with(|| Instant::now() + BATCH_DELAY);
        }
        batch
    }

    fn report_losses(&mut self, why: &str) {
        let (total, (told, told_at)) = (self.dropped.load(Relaxed), self.reported);
        if total > told && told_at.is_none_or(|at| at.elapsed() >= WARNING_PAUSE) {
            tracing::warn!(dropped = total - told, endpoint = self.endpoint, why, "spans were not exported");
            self.reported = (total, Some(Instant::now()));
        }
    }
}
