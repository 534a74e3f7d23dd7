//! One answer from a model: policy, money, retries and fallbacks around the request.

mod api;
mod conversation;
mod cost;
mod ending;
mod exchange;
mod form;
mod payer;
mod pieces;
mod relay;
mod tokens;
mod translate;
mod wire;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use weave_agent::{Context, NonAgentCall, WithheldCall};

pub(crate) use self::{
    api::{Requested, read_arguments},
    conversation::{Image, Reply, Request, ToolResult, ToolSpec, Turn, estimated_tokens},
    cost::{CostReservation, Tab, Tokens},
    ending::Ending,
};
use crate::{
    Ai, AiError, AiErrorKind, Provider, Usage,
    provider::ModelName,
    web::{retrying_if, within},
};

/// Takes the pieces of a streamed answer.
pub(crate) type Sink<'a> = dyn FnMut(String) -> BoxFuture<'a, Result<(), AiError>> + Send + 'a;

/// As the journal keeps it. Attempts that failed may have cost something too.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) usage: Usage,
    pub(crate) reply: Result<Reply, AiError>,
}

pub(crate) struct Question<'a> {
    pub(crate) ctx: &'a Context,
    pub(crate) ai: &'a Ai,
    pub(crate) models: &'a [ModelName],
    pub(crate) request: &'a Request,
    /// By the earlier turns of the same call.
    pub(crate) spent_micros: u64,
    pub(crate) max_cost_cents: Option<u64>,
    pub(crate) approved: &'a [WithheldCall],
}

/// What the attempts at one question share.
struct Progress<'a, 's> {
    tab: Mutex<Tab>,
    sink: Mutex<Option<&'a mut Sink<'s>>>,
    /// Once a piece is out, another attempt would repeat or contradict it.
    has_streamed: AtomicBool,
}

impl Question<'_> {
    /// The error is the first model's.
    pub(crate) async fn ask(&self, sink: Option<&mut Sink<'_>>) -> Outcome {
        let tab = Tab::new(self.ctx, self.ai, self.spent_micros, self.max_cost_cents);
        let progress = Progress { tab: tab.into(), sink: sink.into(), has_streamed: false.into() };
        let mut reply = Err(AiError::invalid("no model is named; set `ai.model`"));
        for (index, model) in self.models.iter().enumerate() {
            let is_worth_it = |error: &AiError| error.is_transient() && !progress.has_streamed.load(Relaxed);
            let tried = retrying_if(is_worth_it, self.ai.retries, || self.attempt(model, &progress)).await;
            let is_withheld = tried.as_ref().is_err_and(|error| error.withheld().is_some());
            let is_final = tried.is_ok() || is_withheld || progress.has_streamed.load(Relaxed);
            if let (Err(error), true) = (&tried, self.models.len() > 1 && !is_withheld) {
                tracing::warn!(%model, %error, "a model gave no answer");
            }
            if is_final || index == 0 {
                reply = tried;
            }
            if is_final {
                break;
            }
        }
        Outcome { usage: progress.tab.into_inner().usage(), reply }
    }

    async fn attempt(&self, model: &ModelName, progress: &Progress<'_, '_>) -> Result<Reply, AiError> {
        let provider = self.ai.provider_of(model)?;
        let tools: Vec<_> = self.request.tools.iter().map(|tool| &tool.name).collect();
        let about = json!({"kind": "text", "max_tokens": self.request.max_tokens, "tools": tools});
        let call =
            model_call(provider, model, about)?.text(self.request.question()).after_approval(self.approved);
        let what = format!("the call to {model}");
        let work = async {
            let line = provider.line().await?;
            let (mut tab, mut sink) = (progress.tab.lock().await, progress.sink.lock().await);
            let hold = tab
                .reserve(self.ai, model, (self.request.estimated_tokens(), self.request.max_tokens.into()))
                .await?;
            let exchange = exchange::Exchange {
                line: &line,
                protocol: provider.protocol,
                model,
                request: self.request,
                has_streamed: &progress.has_streamed,
            };
            let answering = Box::pin(exchange.ask(sink.as_deref_mut()));
            let answer = within(self.ai.timeout, &what, answering).await;
            tab.settle(hold, answer.as_ref().map(|(_, tokens)| *tokens)).await;
            checked(answer?.0, self.request)
        };
        self.ctx.guarded(&call, work).await.map_err(|refusal| AiError::of_guard(&what, refusal))?
    }
}

/// A use of `model` as policy sees it. `about` is an object, which becomes the `arguments`.
pub(crate) fn model_call(
    provider: &Provider,
    model: &ModelName,
    mut about: Value,
) -> Result<NonAgentCall, AiError> {
    about["model"] = model.to_string().into();
    let call = NonAgentCall::new("CallModel", "model", &model.provider, &model.to_string());
    let call = call.map_err(|error| AiError::invalid(error.to_string()))?;
    Ok(call.url(provider.url()?.as_str().trim_end_matches('/')).arguments(about))
}

fn checked(reply: Reply, request: &Request) -> Result<Reply, AiError> {
    const MAX_CALLS: usize = 128;
    let reply = reply.accepted(request)?;
    let model = &reply.model;
    if reply.text.trim().is_empty() && reply.calls.is_empty() {
        return Err(AiError::bad_output(format!("{model} gave an empty answer")));
    }
    if reply.size() > request.max_reply_bytes() {
        return Err(request.overrun(model));
    }
    if reply.calls.len() > MAX_CALLS {
        let problem = format!("{model} asked for more than {MAX_CALLS} tool calls at once");
        return Err(AiError::new(AiErrorKind::TooLarge, problem));
    }
    Ok(reply)
}
