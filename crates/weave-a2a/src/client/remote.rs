use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::CACHE_CONTROL};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    endpoint::{Binding, Endpoint},
    resume,
};
use crate::{
    AgentCard, Body, CARD_PATH, Call, Error, ErrorKind, Handler, Request, Response, WEAVE_EXTENSION,
    wire::VERSION,
};

/// Where cards were before A2A 0.3.
const OLD_CARD_PATH: &str = "/.well-known/agent.json";
const MIN_CARD_AGE: Duration = Duration::from_secs(1);
const USUAL_CARD_AGE: Duration = Duration::from_secs(300);
const MAX_CARD_AGE: Duration = Duration::from_secs(3600);
const CARD_TIMEOUT: Duration = Duration::from_secs(30);

/// Carries HTTP requests to one agent.
///
/// A request has only a path and a query. Where it goes is the implementation's choice, so a card cannot
/// send the client, or its credentials, to another host.
#[async_trait]
pub trait HttpClient: Send + Sync + 'static {
    /// Sends a request. Failures are [`ErrorKind::Unreachable`] if nothing went out,
    /// [`ErrorKind::ConnectionLost`] if something may have, and [`ErrorKind::Untrusted`] if trying again
    /// is pointless.
    async fn send(
        &self,
        request: http::Request<Bytes>,
        repeat: Repeat,
    ) -> Result<http::Response<Body>, Error>;
}

/// Whether a request may be sent again when its fate is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repeat {
    /// Twice has the effect of once.
    Safe,
    /// Twice might do the work twice.
    Unsafe,
    /// Safe, and the client is picking up a broken call on its own schedule: try once, whatever failed before.
    Resuming,
}

/// Limits of a [`Remote`].
#[derive(Debug, Clone)]
pub struct RemoteSettings {
    pub(super) max_reply_bytes: usize,
    pub(super) resume_window: Duration,
    pub(super) binding: Option<Binding>,
}

impl Default for RemoteSettings {
    fn default() -> Self {
        Self { max_reply_bytes: 32 << 20, resume_window: Duration::from_secs(60), binding: None }
    }
}

impl RemoteSettings {
    /// The largest answer or event to read; 32 MiB by default, the size to which a Weave task may grow.
    pub fn max_reply_bytes(mut self, limit: usize) -> Self {
        self.max_reply_bytes = limit;
        self
    }

    /// Speaks only this binding, in place of the card's first.
    pub fn binding(mut self, binding: Binding) -> Self {
        self.binding = Some(binding);
        self
    }

    /// How long to keep trying to pick up a call whose connection broke; a minute by default.
    pub fn resume_window(mut self, window: Duration) -> Self {
        self.resume_window = window;
        self
    }
}

/// A remote agent as a [`Handler`].
///
/// It reads the agent's card to learn how to call it. If the card declares
/// [`WEAVE_EXTENSION`](crate::WEAVE_EXTENSION), sends and streams pick up by themselves after a broken
/// connection, with nothing done twice and no event lost.
#[derive(Clone)]
pub struct Remote(Arc<Shared>);

struct Shared {
    link: Arc<Link>,
    given: Option<Arc<AgentCard>>,
    known: Mutex<Option<(Instant, Arc<AgentCard>)>>,
    /// Outlasts the card, which is forgotten when the agent goes away.
    is_resumable: AtomicBool,
}

/// The way to an agent, with the limits on what comes back.
pub(super) struct Link {
    pub(super) http: Box<dyn HttpClient>,
    pub(super) settings: RemoteSettings,
}

impl Remote {
    /// The agent at the other end of `http`.
    pub fn new(http: impl HttpClient, settings: RemoteSettings) -> Self {
        Self::with_card(http, settings, None)
    }

    /// Like [`new`](Self::new). If the agent's card is given, it is never fetched.
    pub fn with_card(http: impl HttpClient, settings: RemoteSettings, card: Option<Arc<AgentCard>>) -> Self {
        let link = Arc::new(Link { http: Box::new(http), settings });
        Self(Arc::new(Shared { link, given: card, known: Mutex::default(), is_resumable: false.into() }))
    }

    /// Fetches the card afresh and gives it as published, which is what a signature is checked on.
    pub async fn card_bytes(&self) -> Result<Bytes, Error> {
        Ok(self.0.link.fetch_card().await?.0)
    }

    /// What it was made with.
    pub fn settings(&self) -> &RemoteSettings {
        &self.0.link.settings
    }

    /// Whether the agent honours `Idempotency-Key` and `Last-Event-ID`, as its card said at the latest request.
    pub fn is_resumable(&self) -> bool {
        self.0.is_resumable.load(Ordering::Relaxed)
    }

    async fn card(&self) -> Result<Arc<AgentCard>, Error> {
        if let Some(card) = &self.0.given {
            return Ok(card.clone());
        }
        let known = self.0.known.lock().clone();
        if let Some((_, card)) = known.filter(|(stale_at, _)| Instant::now() < *stale_at) {
            return Ok(card);
        }
        // The request that waits for the card has not gone out, so it is safe to repeat.
        let (json, max_age) =
            Box::pin(self.0.link.fetch_card()).await.map_err(|error| match error.kind() {
                ErrorKind::ConnectionLost => {
                    Error::new(ErrorKind::Unreachable, error.message()).with_source(error)
                }
                _ => error,
            })?;
        let card = Arc::new(AgentCard::read(&json)?);
        *self.0.known.lock() = Some((Instant::now() + card.lifetime(max_age), card.clone()));
        Ok(card)
    }
}

#[async_trait]
impl Handler<()> for Remote {
    async fn handle(&self, call: Call<()>, request: Request) -> Result<Response, Error> {
        let card = self.card().await?;
        self.0.is_resumable.store(card.extension(WEAVE_EXTENSION).is_some(), Ordering::Relaxed);
        if request == Request::GetAgentCard {
            return Ok(Response::Card(card));
        }
        if request.is_streaming() && card.capabilities.streaming != Some(true) {
            return Err(Error::unsupported(&request));
        }
        let outcome = match Endpoint::choose(self.0.link.clone(), &card, &request) {
            Ok(endpoint) => resume::call(endpoint, call, request).await,
            Err(error) => Err(error),
        };
        if outcome.as_ref().is_err_and(|error| hints_at_a_new_card(error.kind())) {
            *self.0.known.lock() = None;
        }
        outcome
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Remote").finish_non_exhaustive()
    }
}

impl Link {
    /// The card as published, and how long the agent lets us keep it.
    async fn fetch_card(&self) -> Result<(Bytes, Duration), Error> {
        let fetching = async {
            let mut response = self.get(CARD_PATH).await?;
            if response.status() == StatusCode::NOT_FOUND {
                drop(response);
                response = self.get(OLD_CARD_PATH).await?;
            }
            let (head, body) = response.into_parts();
            if !head.status.is_success() {
                return Err(Error::not_a2a(head.status, "for its card").or_retry_after(&head.headers));
            }
            Ok((self.read(body).await?.into(), max_age(&head.headers)))
        };
        (tokio::time::timeout(CARD_TIMEOUT, fetching).await)
            .map_err(|_| Error::new(ErrorKind::Unreachable, "the agent did not send its card in time"))?
    }

    async fn get(&self, path: &str) -> Result<http::Response<Body>, Error> {
        let send = async |request: http::request::Builder| {
            self.http.send(request.body(Bytes::new()).map_err(Error::internal)?, Repeat::Safe).await
        };
        // An agent may choose its card by the version, and one that lacks ours may refuse the request.
        let response = send(http::Request::get(path).header(VERSION, "1.0")).await?;
        if response.status() != StatusCode::BAD_REQUEST {
            return Ok(response);
        }
        drop(response);
        send(http::Request::get(path)).await
    }

    pub(super) async fn read(&self, mut body: Body) -> Result<Vec<u8>, Error> {
        let limit = self.settings.max_reply_bytes;
        let mut whole = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|cause| {
                Error::new(ErrorKind::ConnectionLost, "the answer broke off").with_source(cause)
            })?;
            whole.extend_from_slice(&frame.into_data().unwrap_or_default());
            if whole.len() > limit {
                return Err(Error::over_limit(
                    format!("the answer is over the limit of {limit} bytes"),
                    limit,
                ));
            }
        }
        Ok(whole)
    }
}

fn max_age(headers: &HeaderMap) -> Duration {
    let lists = headers.get_all(CACHE_CONTROL).iter().filter_map(|list| list.to_str().ok());
    let ages = lists.flat_map(|list| list.split(',')).filter_map(|directive| {
        match directive.trim().to_ascii_lowercase().as_str() {
            "no-store" | "no-cache" => Some(0),
            other => other.strip_prefix("max-age=")?.trim_matches('"').parse().ok(),
        }
    });
    ages.min().map_or(USUAL_CARD_AGE, Duration::from_secs).clamp(MIN_CARD_AGE, MAX_CARD_AGE)
}

fn hints_at_a_new_card(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(kind, VersionNotSupported | MethodNotFound | InvalidAgentResponse | Unreachable | ConnectionLost)
}
