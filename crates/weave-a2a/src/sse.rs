//! Server-sent events, as the HTML standard frames them.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use crate::{Body, Error, ErrorKind, json};

/// Well inside the read time-outs of common clients and proxies; httpx gives up after five seconds.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

/// One event's ID and data.
#[derive(Default)]
pub(crate) struct Item {
    pub(crate) id: Option<u64>,
    pub(crate) data: Vec<u8>,
}

impl Item {
    /// The data is compact JSON, which has no line breaks.
    pub(crate) fn framed(self) -> Bytes {
        let id = self.id.map(|id| format!("id: {id}\n")).unwrap_or_default();
        [id.as_bytes(), b"data: ", &self.data, b"\n\n"].concat().into()
    }
}

/// An event with a name. The data is compact JSON.
pub(crate) fn named(name: &str, data: &[u8]) -> Bytes {
    [b"event: ", name.as_bytes(), b"\ndata: ", data, b"\n\n"].concat().into()
}

/// A body of framed events, with a comment whenever they pause.
pub(crate) fn write(frames: impl Stream<Item = Bytes> + Send + Unpin + 'static) -> Body {
    let frames = futures::stream::unfold(frames, |mut frames| async move {
        let next = tokio::time::timeout(KEEP_ALIVE, frames.next()).await;
        Some((Ok::<_, Infallible>(Frame::data(next.unwrap_or(Some(Bytes::from_static(b":\n\n")))?)), frames))
    });
    Body::new(StreamBody::new(frames))
}

/// The events of a body. An event that the body's end cuts short is dropped, as the standard asks.
pub(crate) fn read(mut body: Body, max_event_bytes: usize) -> impl Stream<Item = Result<Item, Error>> + Send {
    async_stream::try_stream! {
        let mut parser = Parser::default();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|cause| {
                Error::new(ErrorKind::ConnectionLost, "the stream broke").with_source(cause)
            })?;
            let Ok(chunk) = frame.into_data() else { continue };
            for piece in lines(&chunk) {
                let item = parser.feed(piece);
                if parser.line.len() + parser.event.data.len() > max_event_bytes {
                    Err(Error::over_limit(format!("an event is over {max_event_bytes} bytes"), max_event_bytes))?;
                }
                if let Some(item) = item {
                    yield item;
                }
            }
        }
    }
}

/// Each piece ends with its line ending, if it has one.
fn lines(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = memchr::memchr2(b'\r', b'\n', rest).map_or(rest.len(), |end| end + 1);
        rest.split_off(..length).filter(|piece| !piece.is_empty())
    })
}

#[derive(Default)]
struct Parser {
    line: Vec<u8>,
    event: Item,
    after_carriage_return: bool,
}

impl Parser {
    /// Takes bytes that hold at most one line ending, as their last byte.
    fn feed(&mut self, piece: &[u8]) -> Option<Item> {
        let (&last, text) = piece.split_last()?;
        let completes_crlf = self.after_carriage_return && piece == b"\n";
        self.after_carriage_return = last == b'\r';
        if completes_crlf {
            return None;
        }
        if !matches!(last, b'\r' | b'\n') {
            self.line.extend_from_slice(piece);
            return None;
        }
        if self.line.is_empty() {
            return self.take_line(json::without_bom(text));
        }
        let mut line = std::mem::take(&mut self.line);
        line.extend_from_slice(text);
        self.take_line(json::without_bom(&line))
    }

    fn take_line(&mut self, line: &[u8]) -> Option<Item> {
        if line.is_empty() {
            let event = std::mem::take(&mut self.event);
            return (!event.data.trim_ascii().is_empty()).then_some(event);
        }
        if let Some(data) = line.strip_prefix(b"data:") {
            self.event.data.reserve(data.len() + 1);
            self.event.data.extend_from_slice(data);
            self.event.data.push(b'\n');
        } else if let Some(id) = line.strip_prefix(b"id:") {
            self.event.id = String::from_utf8_lossy(id).trim().parse().ok();
        }
        None
    }
}
