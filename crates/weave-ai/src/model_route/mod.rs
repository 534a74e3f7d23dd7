//! `/_models/PROVIDER/...`: a provider's own API under policy and budgets, for a program that holds no key.

mod endpoint;
mod events;
mod held;
mod members;
mod prompt;
mod refusal;
mod relay;
mod request;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use tokio::sync::Semaphore;
use weave_agent::{Admission, NonAgentCall, Requester, Route, a2a::Body};

use self::{
    endpoint::{Endpoint, Kind},
    held::Held,
    refusal::Refusal,
    relay::{Bill, Relay},
    request::ModelRequest,
};
use crate::{
    Ai, Provider,
    model::{Tab, Tokens, model_call},
    provider::ModelName,
};

/// Clients give up after a minute or ten, and a person takes longer.
const APPROVAL_PATIENCE: Duration = Duration::from_secs(5);
/// Of a whole answer, or one line of a stream.
const MAX_HELD_BYTES: usize = 16 << 20;
const MAX_EMBEDDING_BYTES: usize = 64 << 20;
/// Any other header could choose a model or an account, or carry the task's token.
const PASSED_HEADERS: [&str; 5] =
    ["accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta"];

#[derive(Debug)]
pub(crate) struct ModelRoute {
    ai: Ai,
    /// A permit for each byte that answers may hold.
    room: Arc<Semaphore>,
}

/// A request as policy is asked about it, and as it is then sent.
struct Judged {
    call: NonAgentCall,
    model: ModelName,
    body: Bytes,
    /// The most that it is likely to cost, if a budget applies.
    estimate: Option<Tokens>,
    is_streamed: bool,
    hides_usage: bool,
}

#[async_trait]
impl Route for ModelRoute {
    fn name(&self) -> &'static str {
        "_models"
    }

    async fn respond(&self, requester: Requester, path: &str, request: Request<Bytes>) -> Response<Body> {
        self.pass(&requester, path, request).await.unwrap_or_else(|refusal| refusal.response())
    }
}

impl ModelRoute {
    pub(crate) fn new(ai: Ai) -> Self {
        Self { ai, room: Semaphore::new(held::SHARED_BYTES).into() }
    }

    async fn pass(
        &self,
        requester: &Requester,
        path: &str,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Refusal> {
        let (head, body) = request.into_parts();
        let (provider, endpoint) = self.find(&head.method, path)?;
        let Judged { call, model, body, estimate, is_streamed, hides_usage } =
            self.read(requester, provider, &endpoint, body).map_err(Refusal::invalid)?;
        let url = endpoint.url(provider.url()?, head.uri.query()).map_err(Refusal::invalid)?;
        let permit = match requester.admit(&call, APPROVAL_PATIENCE).await? {
            Admission::Permitted(permit) => permit,
            Admission::Pending(pending) => return Err(pending.into()),
        };

        let (line, mut bill) = (provider.line().await?, None);
        if let Some(estimate) = estimate {
            let mut tab = Tab::new(requester, &self.ai, 0, self.ai.max_cost_cents);
            let reservation = Box::pin(tab.reserve(&self.ai, &model, estimate)).await?;
            bill = Some(Box::new(Bill { tab, reservation, estimate }));
        }
        let passed = head.headers.iter().filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str()));
        let request =
            passed.fold(line.request(Method::POST, url), |it, (name, value)| it.header(name, value));
        let request = request.header(CONTENT_TYPE, HeaderValue::from_static("application/json")).body(body);
        let limit = if endpoint.kind == Kind::Embedding { MAX_EMBEDDING_BYTES } else { MAX_HELD_BYTES };
        let (held, timeout) = (Held::new(limit, self.room.clone()), self.ai.timeout);
        let deadline = Box::pin(tokio::time::sleep(timeout));
        Relay {
            permit,
            line,
            format: endpoint.format,
            held,
            is_streamed,
            hides_usage,
            bill,
            timeout,
            deadline,
        }
        .run(request)
        .await
    }

    fn find<'a>(&self, method: &Method, path: &'a str) -> Result<(&Provider, Endpoint<'a>), Refusal> {
        let not_found = |problem| Refusal::new(StatusCode::NOT_FOUND, "not_found_error", problem);
        let (name, rest) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        let provider =
            self.ai.listed_providers().find(|provider| provider.name == name).ok_or_else(|| {
                let names = Vec::from_iter(self.ai.listed_providers().map(|provider| provider.name.as_str()));
                not_found(format!("the path must be /_models/PROVIDER/..., and `ai.providers` has {names:?}"))
            })?;
        let endpoint =
            Endpoint::find(provider.protocol, provider.url()?, rest).filter(|_| method == Method::POST);
        let endpoint = endpoint.ok_or_else(|| {
            not_found(format!("policy can judge only a POST to one of {}", Endpoint::all(provider.protocol)))
        })?;
        Ok((provider, endpoint))
    }

    fn read(
        &self,
        requester: &Requester,
        provider: &Provider,
        endpoint: &Endpoint<'_>,
        body: Bytes,
    ) -> Result<Judged, String> {
        let Ai { max_cost_cents, daily_budget_cents, max_tokens, prices, .. } = &self.ai;
        let mut request = ModelRequest::read(endpoint, &body)?;
        let model = self.ai.known(&format!("{}/{}", provider.name, request.model));
        let model = (model.ok().filter(|model| model.name == request.model))
            .ok_or("a model's name has up to 200 letters, digits and any of -_.:/@+")?;
        let has_budget = max_cost_cents.or(*daily_budget_cents).is_some()
            || requester.task().is_some_and(|task| task.accounts().next().is_some());
        let is_charged = has_budget && endpoint.kind != Kind::TokenCount;
        if is_charged || max_tokens.is_some() {
            request.limit_to(self.ai.answer_tokens())?;
        }
        let hides_usage = is_charged && request.ask_for_usage()?;
        let estimate = is_charged.then(|| request.most_written()).transpose()?;
        let call = model_call(provider, &model, request.arguments()?).map_err(|error| error.to_string())?;
        let is_named = prices.contains_key(&model) || self.ai.models.contains(&model);
        let sent = request.body(&body)?;
        Ok(Judged {
            call: call.text(prompt::question(&request.members)).body(sent.clone()).known_action(is_named),
            body: sent,
            is_streamed: request.is_streamed()?,
            estimate: estimate.map(|written| (prompt::tokens_in(&body), written)),
            model,
            hides_usage,
        })
    }
}
