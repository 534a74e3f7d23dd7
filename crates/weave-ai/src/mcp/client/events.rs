//! A response of server-sent events, each of a bounded size.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use http::HeaderValue;
use reqwest::Response;
use sse_stream::{Sse, SseStream};

use crate::mcp::MAX_MESSAGE_BYTES;

const DRAINING_TIME: Duration = Duration::from_secs(1);

pub(super) struct Events {
    stream: BoxStream<'static, Result<Sse, sse_stream::Error>>,
    /// The bytes since the last event.
    unparsed: Arc<AtomicUsize>,
}

/// Where a stream that has ended early can be taken up, and after what pause.
#[derive(Default)]
pub(super) struct Resumption {
    pub(super) last_event: Option<HeaderValue>,
    pub(super) pause: Option<Duration>,
}

pub(super) enum Ending {
    Closed,
    TooLarge,
}

impl Events {
    pub(super) fn new(response: Response) -> Self {
        let unparsed = Arc::<AtomicUsize>::default();
        let counted = unparsed.clone();
        let chunks = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(io::Error::other)?;
            match counted.fetch_add(chunk.len(), Relaxed) > MAX_MESSAGE_BYTES {
                true => Err(io::Error::from(io::ErrorKind::FileTooLarge)),
                false => Ok(chunk),
            }
        });
        Self { stream: SseStream::from_bytes_stream(chunks).boxed(), unparsed }
    }

    /// The data of the next event that has any.
    pub(super) async fn next(&mut self, resumption: &mut Resumption) -> Result<String, Ending> {
        while let Some(Ok(event)) = self.stream.next().await {
            self.unparsed.store(0, Relaxed);
            if let Some(id) = event.id {
                resumption.last_event = HeaderValue::try_from(id).ok().filter(|id| !id.is_empty());
            }
            resumption.pause = event.retry.map(Duration::from_millis).or(resumption.pause);
            match event.data {
                Some(data) if data.len() > MAX_MESSAGE_BYTES => return Err(Ending::TooLarge),
                Some(data) if !data.trim().is_empty() => return Ok(data),
                _ => {}
            }
        }
        Err(if self.unparsed.load(Relaxed) > MAX_MESSAGE_BYTES { Ending::TooLarge } else { Ending::Closed })
    }

    /// A connection is used again only if its response was read to the end, which may come after the answer.
    pub(super) fn finish(mut self) {
        if self.stream.next().now_or_never().is_none() {
            tokio::spawn(tokio::time::timeout(
                DRAINING_TIME,
                async move { self.stream.next().await.is_some() },
            ));
        }
    }
}
