use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    endpoint::{Binding, Endpoint},
    resume,
};
use crate::{AgentCard, Body, CARD_PATH, Call, Error, ErrorKind, Handler, Request, Response};

const CARD_LIFETIME: Duration = Duration::from_secs(300);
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
    known: Mutex<Option<(Instant, Arc<AgentCard>)>>,
}

/// The way to an agent, with the limits on what comes back.
pub(super) struct Link {
    pub(super) http: Box<dyn HttpClient>,
    pub(super) settings: RemoteSettings,
}

impl Remote {
    /// The agent at the other end of `http`.
    pub fn new(http: impl HttpClient, settings: RemoteSettings) -> Self {
        Self(Arc::new(Shared {
            link: Arc::new(Link { http: Box::new(http), settings }),
            known: Mutex::default(),
        }))
    }

    async fn card(&self) -> Result<Arc<AgentCard>, Error> {
        let known = self.0.known.lock().clone();
        if let Some((_, card)) = known.filter(|(fetched, _)| fetched.elapsed() < CARD_LIFETIME) {
            return Ok(card);
        }
        let card = tokio::time::timeout(CARD_TIMEOUT, self.0.link.fetch_card())
            .await
            .map_err(|_| Error::new(ErrorKind::Unreachable, "the agent did not send its card in time"))??;
        *self.0.known.lock() = Some((Instant::now(), card.clone()));
        Ok(card)
    }
}

#[async_trait]
impl Handler<()> for Remote {
    async fn handle(&self, call: Call<()>, request: Request) -> Result<Response, Error> {
        let card = self.card().await?;
        if request == Request::GetAgentCard {
            return Ok(Response::Card(card));
        }
        let outcome = match Endpoint::choose(self.0.link.clone(), &card) {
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
    async fn fetch_card(&self) -> Result<Arc<AgentCard>, Error> {
        let request = http::Request::get(CARD_PATH).body(Bytes::new()).map_err(Error::internal)?;
        let (head, body) = self.http.send(request, Repeat::Safe).await?.into_parts();
        if !head.status.is_success() {
            let kind = ErrorKind::from_http_status(head.status).unwrap_or(ErrorKind::InvalidAgentResponse);
            return Err(Error::new(kind, format!("the agent answered HTTP {} for its card", head.status)));
        }
        AgentCard::read(&self.read(body).await?).map(Arc::new)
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
                return Err(Error::invalid_response(format!(
                    "the answer is over the limit of {limit} bytes"
                )));
            }
        }
        Ok(whole)
    }
}

fn hints_at_a_new_card(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(kind, VersionNotSupported | MethodNotFound | InvalidAgentResponse | Unreachable | ConnectionLost)
}
