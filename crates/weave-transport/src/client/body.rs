use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::RecvStream;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use hyper::{body::Incoming, client::conn::http1};
use tokio_util::sync::DropGuard;
use weave_identity::VerifiedPeer;

use super::{
    TransportError,
    connection::{Sender, Slot},
};

/// The body of a response, trailers included. It holds its place on the connection until it is dropped.
///
/// Nothing here limits its size: that is for the reader to do.
pub struct ResponseBody {
    source: Source,
    slot: Slot,
    /// Keeps the pool open, should the body outlive every [`Transport`](crate::Transport).
    pub(super) pool: Option<Arc<DropGuard>>,
}

enum Source {
    Http1 { body: Incoming, sender: Option<http1::SendRequest<Full<Bytes>>> },
    Http2(RecvStream),
}

type Next = Option<Result<Frame<Bytes>, TransportError>>;

impl ResponseBody {
    /// Who answered.
    pub fn peer(&self) -> &VerifiedPeer {
        self.slot.connection.trust.peer()
    }

    pub(super) fn http1(body: Incoming, sender: http1::SendRequest<Full<Bytes>>, mut slot: Slot) -> Self {
        let mut sender = Some(sender);
        if body.is_end_stream() {
            slot.sender = sender.take().map(Sender::Http1);
        }
        Self { source: Source::Http1 { body, sender }, slot, pool: None }
    }

    pub(super) fn http2(stream: RecvStream, slot: Slot) -> Self {
        Self { source: Source::Http2(stream), slot, pool: None }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = TransportError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        let Self { source, slot, .. } = self.get_mut();
        match source {
            Source::Http2(stream) => poll_http2(stream, cx).map_err(|error| slot.connection.explain(error)),
            Source::Http1 { body, sender } => {
                let next = ready!(Pin::new(&mut *body).poll_frame(cx)).transpose();
                let frame = next.map_err(|error| slot.connection.explain(error))?;
                if frame.is_none()
                    && sender.is_some()
                    && let Some(cut) = slot.connection.cut()
                {
                    // A body that we cut must not pass for a whole one.
                    return Poll::Ready(Some(Err(cut)));
                }
                // Only a connection whose response was read to the end can take another request.
                if let Some(sender) = sender.take_if(|_| frame.is_none() || body.is_end_stream()) {
                    slot.sender = Some(Sender::Http1(sender));
                }
                Poll::Ready(frame.map(Ok))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Http1 { body, .. } => body.is_end_stream(),
            Source::Http2(stream) => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Http1 { body, .. } => body.size_hint(),
            Source::Http2(_) => SizeHint::default(),
        }
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").field("peer", self.peer().id()).finish_non_exhaustive()
    }
}

fn poll_http2(
    stream: &mut RecvStream,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
    let next = match ready!(stream.poll_data(cx)) {
        Some(Ok(data)) => {
            // This fails only once the stream has ended, when its window no longer matters.
            let _ = stream.flow_control().release_capacity(data.len());
            Some(Ok(Frame::data(data)))
        }
        Some(Err(error)) => Some(Err(error)),
        None => ready!(stream.poll_trailers(cx)).map(|trailers| trailers.map(Frame::trailers)).transpose(),
    };
    Poll::Ready(next)
}
