//! Streamable HTTP, also for servers that report errors otherwise than the protocol asks.

use std::{sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
};
use reqwest::Response;
use serde_json::json;
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use url::Url;

use super::{
    events::{Ending, Events, Resumption},
    inbox::{Answer, Failure, Inbox, Incoming, Request, cancellation, no_answer, refusal},
};
use crate::{
    AiError, AiErrorKind,
    mask::Mask,
    mcp::{
        MAX_MESSAGE_BYTES,
        message::{
            self, HEADER_MISMATCH, Message, SESSION_HEADER, STATELESS_VERSION, UNSUPPORTED_VERSION,
            VERSION_HEADER,
        },
    },
    web::Line,
};

const MAX_ERROR_BYTES: usize = 64 << 10;
/// A session may quote a token that has since been replaced.
const MAX_MASKED_TOKENS: usize = 4;
const PARTING_TIME: Duration = Duration::from_secs(5);
const RESUMPTION_PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
const EVENT_STREAM: &str = "text/event-stream";

/// A session's address and headers, under one token.
#[derive(Clone)]
pub(super) struct Endpoint {
    url: Url,
    pub(super) headers: HeaderMap,
    line: Arc<Line>,
    /// Newest first.
    tokens: Vec<String>,
    mask: Mask,
    inbox: Arc<Inbox>,
}

/// Cancels a request that is dropped before its answer.
struct OpenRequest<'a>(Option<(&'a Endpoint, u64)>);

impl Endpoint {
    pub(super) fn new(url: &str, line: &Arc<Line>, inbox: Arc<Inbox>) -> Result<Self, AiError> {
        let url = Url::parse(url).map_err(|error| AiError::invalid(error.to_string()))?;
        let headers = HeaderMap::from_iter([
            (ACCEPT, HeaderValue::from_static("application/json, text/event-stream")),
            (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        ]);
        Self { url, headers, line: line.clone(), tokens: Vec::new(), mask: Mask::default(), inbox }
            .under(line)
    }

    pub(super) fn is_under(&self, line: &Line) -> bool {
        self.tokens.first() == line.key.as_ref()
    }

    /// The same session, with the token that `line` has.
    pub(super) fn under(&self, line: &Arc<Line>) -> Result<Self, AiError> {
        let mut headers = self.headers.clone();
        if let Some(token) = &line.key {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| AiError::invalid("the token is not fit for a header"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let tokens: Vec<_> = line.key.iter().chain(&self.tokens).take(MAX_MASKED_TOKENS).cloned().collect();
        Ok(Self { headers, line: line.clone(), mask: Mask::of(tokens.clone()), tokens, ..self.clone() })
    }

    pub(super) fn has_session(&self) -> bool {
        self.headers.contains_key(SESSION_HEADER)
    }

    /// Sends `initialize`, and keeps the session ID that comes back.
    pub(super) async fn initialize(&mut self, mut request: Request<'_>) -> Answer {
        let response = self.post(&mut request).await?;
        if let Some(mut id) =
            response.headers().get(SESSION_HEADER).filter(|_| response.status().is_success()).cloned()
        {
            id.set_sensitive(true);
            self.headers.insert(SESSION_HEADER, id);
        }
        self.answer(response, &request).await
    }

    pub(super) async fn request(&self, mut request: Request<'_>) -> Answer {
        // In 2026-07-28, closing the response is the cancel.
        let mut open =
            OpenRequest((request.is_cancelable && !self.is_stateless()).then_some((self, request.id)));
        let answer = match self.post(&mut request).await {
            Ok(response) => self.answer(response, &request).await,
            Err(error) => Err(error.into()),
        };
        open.0 = None;
        answer
    }

    /// Sends what has no answer. If it is lost, a later request says why.
    pub(super) async fn notify(&self, json: Vec<u8>) {
        self.send(Method::POST, HeaderMap::new(), Some(json)).await.ok();
    }

    /// Reads what a server of 2025 says outside any request, if it says anything.
    pub(super) async fn listen(&self) {
        let Ok(response) = self.send(Method::GET, HeaderMap::new(), None).await else { return };
        if is_stream(&response) {
            self.read_events(response, None, &mut Resumption::default()).await.ok();
        }
    }

    pub(super) fn end_session(&self) {
        if self.has_session() {
            self.send_in_background(Method::DELETE, None);
        }
    }

    fn is_stateless(&self) -> bool {
        self.headers.get(VERSION_HEADER).is_some_and(|version| version == STATELESS_VERSION)
    }

    async fn post(&self, request: &mut Request<'_>) -> Result<Response, AiError> {
        let (headers, json) = (std::mem::take(&mut request.headers), std::mem::take(&mut request.json));
        self.send(Method::POST, headers, Some(json)).await
    }

    async fn send(
        &self,
        method: Method,
        more: HeaderMap,
        json: Option<Vec<u8>>,
    ) -> Result<Response, AiError> {
        let mut request = reqwest::Request::new(method, self.url.clone());
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().extend(more);
        *request.body_mut() = json.map(Into::into);
        self.line.client.execute(request).await.map_err(|error| self.line.broken(error))
    }

    fn send_in_background(&self, method: Method, json: Option<Vec<u8>>) {
        let (Ok(runtime), endpoint) = (Handle::try_current(), self.clone()) else { return };
        runtime.spawn(async move {
            timeout(PARTING_TIME, endpoint.send(method, HeaderMap::new(), json)).await.is_ok()
        });
    }

    async fn answer(&self, response: Response, request: &Request<'_>) -> Answer {
        if !response.status().is_success() {
            return Err(Box::pin(self.failure(response)).await);
        }
        if is_stream(&response) {
            return Box::pin(self.streamed_answer(response, request)).await;
        }
        let json = self.line.read(response, MAX_MESSAGE_BYTES).await;
        let json =
            json.map_err(
                |error| if error.kind() == AiErrorKind::TooLarge { self.inbox.too_large() } else { error },
            )?;
        match self.inbox.read(&json, &self.mask) {
            // Some servers give an error no ID, or one that they make up.
            Some(Incoming::Answer(id, answer)) if id == Some(request.id) || answer.is_err() => answer,
            _ => Err(self.inbox.malformed().into()),
        }
    }

    /// A server of 2025 may close a stream early, for us to take it up again.
    async fn streamed_answer(&self, mut response: Response, request: &Request<'_>) -> Answer {
        let mut resumption = Resumption::default();
        loop {
            match self.read_events(response, Some(request), &mut resumption).await {
                Ok(answer) => return answer,
                Err(Ending::TooLarge) => return Err(self.inbox.too_large().into()),
                Err(Ending::Closed) => {}
            }
            let broken = || no_answer(&self.inbox.server).with_detail("its stream ended before the answer");
            let last_event =
                resumption.last_event.clone().filter(|_| !self.is_stateless()).ok_or_else(broken)?;
            let (shortest, usual) = RESUMPTION_PAUSES;
            sleep(resumption.pause.unwrap_or(usual).max(shortest)).await;
            let mut headers = HeaderMap::new();
            headers.insert("last-event-id", last_event);
            response =
                self.send(Method::GET, headers, None).await.ok().filter(is_stream).ok_or_else(broken)?;
        }
    }

    async fn read_events(
        &self,
        response: Response,
        request: Option<&Request<'_>>,
        resumption: &mut Resumption,
    ) -> Result<Answer, Ending> {
        let mut events = Events::new(response);
        loop {
            let data = events.next(resumption).await?;
            match (self.inbox.read(data.as_bytes(), &self.mask), request) {
                (Some(Incoming::Answer(id, answer)), Some(request))
                    if id.map_or(answer.is_err(), |id| id == request.id) =>
                {
                    events.finish();
                    return Ok(answer);
                }
                (Some(Incoming::Progress(id, progress)), Some(request)) if id == request.id => {
                    request.progress.and_then(|listener| listener.try_send(progress).ok());
                }
                (Some(Incoming::Reply(json)), _) => self.notify(json).await,
                _ => {}
            }
        }
    }

    async fn failure(&self, response: Response) -> Failure {
        let status = response.status();
        let body = self.line.read(response, MAX_ERROR_BYTES).await.unwrap_or_default();
        let stated = Message::parse(&body).ok().and_then(|message| message.error);
        let (kind, verb) = match status {
            StatusCode::UNAUTHORIZED if self.tokens.is_empty() => (AiErrorKind::Refused, "wants a token"),
            StatusCode::UNAUTHORIZED => (AiErrorKind::Refused, "did not accept the token"),
            StatusCode::TOO_MANY_REQUESTS => (AiErrorKind::RateLimited, "wants fewer requests"),
            _ if status.is_server_error() => (AiErrorKind::Unavailable, "failed"),
            _ => (AiErrorKind::Refused, "refused the request"),
        };
        let problem = format!("the tool server `{}` {verb} (HTTP {})", self.inbox.server, status.as_u16());
        let words =
            stated.as_ref().map_or_else(|| String::from_utf8_lossy(&body), |error| (&*error.message).into());
        let error =
            AiError::new(kind, problem).answered(status.as_u16(), None).with_detail(self.mask.text(&words));

        let is_lost = match (status, &stated) {
            (StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS, _) => return error.into(),
            (StatusCode::BAD_REQUEST, Some(stated))
                if [UNSUPPORTED_VERSION, HEADER_MISMATCH].contains(&stated.code) =>
            {
                true
            }
            (_, Some(stated)) if self.is_stateless() => return refusal(stated, &self.mask).into(),
            _ if !self.has_session() || !status.is_client_error() => false,
            (StatusCode::NOT_FOUND, _) => true,
            _ if self.turns_ping_away().await => true,
            _ => return error.into(),
        };
        self.inbox.close();
        if is_lost { Failure::Lost(error) } else { error.into() }
    }

    /// An error's words do not tell a lost session from a tool that ran and failed, and only the first may be sent
    /// again. A server that has lost the session turns a ping away too.
    async fn turns_ping_away(&self) -> bool {
        let ping = message::request(&uuid::Uuid::new_v4().to_string(), "ping", &json!({}));
        let answer = self.send(Method::POST, HeaderMap::new(), Some(ping)).await;
        answer.is_ok_and(|it| it.status().is_client_error() && it.status() != StatusCode::TOO_MANY_REQUESTS)
    }
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        if let Some((endpoint, id)) = self.0 {
            endpoint.send_in_background(Method::POST, Some(cancellation(id)));
        }
    }
}

fn is_stream(response: &Response) -> bool {
    let media_type =
        response.headers().get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..EVENT_STREAM.len()));
    response.status().is_success()
        && media_type.is_some_and(|it| it.eq_ignore_ascii_case(EVENT_STREAM.as_bytes()))
}
