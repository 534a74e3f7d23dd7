//! A permitted request, from its sending to the last byte of its answer.

use std::{
    convert::Infallible,
    pin::{Pin, pin},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use reqwest::RequestBuilder;
use serde::de::IgnoredAny;
use tokio::time::Sleep;
use weave_agent::{PermittedCall, a2a::Body};

use super::{endpoint::Format, events::Events, held::Held, refusal::Refusal};
use crate::{
    AiError, AiErrorKind,
    model::{CostReservation, Ending, Tab, Tokens},
    web::{Line, late},
};

const MAX_STREAM_BYTES: usize = 64 << 20;
const STREAM_TYPES: [&str; 2] = ["text/event-stream", "application/x-ndjson"];
/// The starts of the names of the headers that clients act on. Others tell of the account that the key belongs to.
const PASSED_HEADERS: [&str; 8] = [
    "content-type",
    "retry-after",
    "x-should-retry",
    "request-id",
    "x-request-id",
    "x-ratelimit-",
    "anthropic-ratelimit-",
    "openai-processing-ms",
];

pub(super) struct Relay {
    pub(super) permit: PermittedCall,
    pub(super) line: Line,
    pub(super) format: Format,
    pub(super) held: Held,
    /// A client that asked for a stream would take any other answer for an empty one.
    pub(super) is_streamed: bool,
    pub(super) hides_usage: bool,
    /// `None` if no budget applies.
    pub(super) bill: Option<Box<Bill>>,
    pub(super) timeout: Duration,
    pub(super) deadline: Pin<Box<Sleep>>,
}

/// Unless it is settled, the estimate stays charged.
pub(super) struct Bill {
    pub(super) tab: Tab,
    pub(super) reservation: CostReservation,
    pub(super) estimate: Tokens,
}

impl Relay {
    pub(super) async fn run(mut self, request: RequestBuilder) -> Result<Response<Body>, Refusal> {
        let (mut response, mut answer) = match self.send(request).await {
            Ok(begun) => begun,
            Err(refusal) => return Err(self.fail(refusal)),
        };
        let media_type = response.headers().get(header::CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
        let is_success = response.status().is_success();
        let is_stream =
            self.is_streamed || STREAM_TYPES.iter().any(|it| media_type.starts_with(it.as_bytes()));
        if is_success && is_stream {
            *response.body_mut() = self.stream(answer);
            return Ok(response);
        }
        let body = match self.whole(&mut answer).await {
            Ok(body) => body,
            Err(refusal) => return Err(self.fail(refusal)),
        };
        if is_success && serde_json::from_slice::<IgnoredAny>(&body).is_err() {
            let broken = AiError::bad_output(format!("the answer of `{}` is not JSON", self.line.name));
            return Err(self.fail(broken.into()));
        }
        if self.bill.is_some() {
            let mut ending = Ending::default();
            // Without `alt=sse`, Gemini's stream is one list.
            match serde_json::from_slice(&body).unwrap_or_default() {
                serde_json::Value::Array(events) => events.iter().for_each(|it| ending.note(it, &self.line)),
                answer => ending.note(&answer, &self.line),
            }
            self.settle(Some(&ending)).await;
        }
        *response.body_mut() = Body::new(Full::new(self.line.mask.bytes(body)));
        self.permit.end(is_success);
        Ok(response)
    }

    /// Gives our response, as yet without its body, and the provider's.
    async fn send(
        &mut self,
        request: RequestBuilder,
    ) -> Result<(Response<Body>, reqwest::Response), Refusal> {
        let sent = self.step(request.send()).await?.map_err(|error| self.line.broken(error));
        if sent.as_ref().map_or_else(AiError::cost_nothing, |answer| !answer.status().is_success()) {
            self.settle(None).await;
        }
        let (answer, name) = (sent?, &self.line.name);
        let unusable = |problem: &str| AiError::new(AiErrorKind::Refused, format!("`{name}` {problem}"));
        // A provider's words on a key quote a part of it.
        match answer.status() {
            StatusCode::UNAUTHORIZED => Err(unusable("did not accept the sidecar's key (HTTP 401)"))?,
            status if status.is_redirection() => Err(unusable("sent a redirect, and none is followed"))?,
            _ if answer.headers().get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") => {
                Err(unusable("compressed its answer, which was not asked for"))?;
            }
            _ => {}
        }
        let mut response = Response::new(Body::default());
        (*response.status_mut(), *response.headers_mut()) = (answer.status(), self.passed(answer.headers()));
        Ok((response, answer))
    }

    fn passed(&self, headers: &HeaderMap) -> HeaderMap {
        let is_passed =
            |name: &HeaderName| PASSED_HEADERS.iter().any(|start| name.as_str().starts_with(start));
        let passed =
            headers.iter().filter(|(name, value)| is_passed(name) && !self.line.mask.is_in(value.as_bytes()));
        passed.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    async fn whole(&mut self, answer: &mut reqwest::Response) -> Result<Bytes, Refusal> {
        // Most answers come in one piece, which then is not copied.
        let mut last = Bytes::new();
        while let Some(piece) = self.next(answer).await? {
            self.held.push(&std::mem::replace(&mut last, piece), &self.line)?;
        }
        Ok(self.held.take_with(last, &self.line)?)
    }

    fn stream(mut self, mut answer: reqwest::Response) -> Body {
        let pieces = async_stream::stream! {
            let (mut events, mut size) = (Events::new(self.format, self.hides_usage), 0);
            let last = loop {
                match self.next_lines(&mut answer, &mut size).await {
                    Ok((lines, is_over)) => {
                        let lines = self.line.mask.bytes(events.pass(lines));
                        if is_over || events.is_done() && ends_event(&lines) {
                            break Ok(lines);
                        }
                        yield Ok::<_, Infallible>(Frame::data(lines));
                    }
                    Err(refusal) => break Err(refusal),
                }
            };
            yield Ok(Frame::data(self.finish(last, &events, answer).await));
        };
        Body::new(StreamBody::new(pieces))
    }

    /// Only whole lines go on, so that a key in one is masked whole. Also says whether the answer is over.
    async fn next_lines(
        &mut self,
        answer: &mut reqwest::Response,
        size: &mut usize,
    ) -> Result<(Bytes, bool), Refusal> {
        while let Some(mut piece) = self.next(answer).await? {
            *size += piece.len();
            if *size > MAX_STREAM_BYTES {
                return Err(self.line.too_large(MAX_STREAM_BYTES).into());
            }
            let Some(end) = memchr::memrchr(b'\n', &piece) else {
                self.held.push(&piece, &self.line)?;
                continue;
            };
            let lines = self.held.take_with(piece.split_to(end + 1), &self.line)?;
            self.held.push(&piece, &self.line)?;
            return Ok((lines, false));
        }
        Ok((self.held.take_with(Bytes::new(), &self.line)?, true))
    }

    /// Gives the last bytes of a stream. Clients take one that just stops for whole, so it ends in an error event.
    async fn finish(
        mut self,
        last: Result<Bytes, Refusal>,
        events: &Events,
        answer: reqwest::Response,
    ) -> Bytes {
        let (format, needs_reading) = (self.format, self.bill.is_some() || !events.is_done());
        let ending = needs_reading.then(|| events.ending(&self.line));
        let last = match (last, &ending) {
            (Err(refusal), _) => return self.fail(refusal).event(format),
            (_, Some(ending)) if !ending.is_stated && ending.fault.is_none() => {
                let broken = AiError::bad_output(format!("the answer of `{}` broke off", self.line.name));
                return self.fail(broken.into()).event(format);
            }
            (Ok(last), _) => last,
        };
        if let Some(ending) = ending.as_ref().filter(|ending| ending.is_stated) {
            self.settle(Some(ending)).await;
        }
        self.permit.end(ending.is_none_or(|ending| ending.fault.is_none()));
        if events.is_done() {
            keep_connection(answer);
        }
        last
    }

    async fn next(&mut self, answer: &mut reqwest::Response) -> Result<Option<Bytes>, Refusal> {
        Ok(self.step(pin!(answer.chunk())).await?.map_err(|error| self.line.broken(error))?)
    }

    async fn step<T>(&mut self, work: impl Future<Output = T> + Unpin) -> Result<T, Refusal> {
        // A provider that never pauses must not keep the deadline from being looked at.
        let is_late = self.deadline.is_elapsed();
        tokio::select! {
            biased;
            done = self.permit.watch(work), if !is_late => Ok(done?),
            () = &mut self.deadline => Err(late(&format!("the answer of `{}`", self.line.name), self.timeout).into()),
        }
    }

    /// With `None`, the provider has turned the request away.
    async fn settle(&mut self, ending: Option<&Ending>) {
        let Some(bill) = self.bill.take() else { return };
        let Bill { mut tab, reservation, estimate } = *bill;
        let counted =
            |it: &Ending| (it.tokens.input.unwrap_or(estimate.0), it.tokens.output.unwrap_or(estimate.1));
        Box::pin(tab.settle(reservation, Ok(ending.map_or((0, 0), counted)))).await;
    }

    fn fail(self, refusal: Refusal) -> Refusal {
        self.permit.end(false);
        refusal
    }
}

/// Whether the last of these lines is empty.
fn ends_event(lines: &[u8]) -> bool {
    lines.rsplit(|byte| *byte == b'\n').nth(1).is_some_and(|last| last.trim_ascii().is_empty())
}

/// A connection serves another request only once its answer has been read to the end.
fn keep_connection(mut answer: reqwest::Response) {
    tokio::spawn(tokio::time::timeout(Duration::from_secs(1), async move {
        while matches!(answer.chunk().await, Ok(Some(rest)) if rest.trim_ascii().is_empty()) {}
    }));
}
