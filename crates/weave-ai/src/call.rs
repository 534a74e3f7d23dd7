//! How a capability asks a model.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{FutureExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::json;
use weave_agent::{Context, Result};

use crate::{
    Ai, AiError, AiErrorKind, Answer, Tools, Trace, Usage,
    dialogue::Dialogue,
    journal::label,
    model::{Image, Reply, Request, Sink, Turn},
};

/// A question for a model. Its errors hold an [`AiError`].
///
/// In a durable capability each request is a step, so the prompt must be the same in a replay.
#[must_use = "nothing is asked until it is awaited"]
pub struct ModelCall {
    ctx: Context,
    prompt: String,
    images: Vec<Image>,
    request: Request,
    model: Option<String>,
    fallbacks: Vec<String>,
    max_tokens: Option<u32>,
    max_cost_cents: Option<u64>,
    tools: Option<Tools>,
}

impl ModelCall {
    pub(crate) fn new(ctx: Context, prompt: String) -> Self {
        Self {
            ctx,
            prompt,
            images: Vec::new(),
            request: Request::default(),
            model: None,
            fallbacks: Vec::new(),
            max_tokens: None,
            max_cost_cents: None,
            tools: None,
        }
    }

    /// The instructions that come before the prompt.
    pub fn system(mut self, instructions: impl Into<String>) -> Self {
        self.request.system = instructions.into();
        self
    }

    /// Adds an earlier exchange of the same conversation, oldest first.
    pub fn after(mut self, prompt: impl Into<String>, answer: impl Into<String>) -> Self {
        self.request
            .turns
            .extend([Turn::User(prompt.into(), Vec::new()), Turn::Model(answer.into(), Vec::new(), None)]);
        self
    }

    /// Adds a picture to the prompt, with a media type such as `image/png`.
    pub fn image(mut self, media_type: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        self.images.push(Image { media_type: media_type.into(), base64: BASE64_STANDARD.encode(bytes) });
        self
    }

    /// Asks this `provider/model`, in place of the agent's model and its fallbacks.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// Adds a model to try when those before it give no answer.
    pub fn fallback(mut self, model: impl Into<String>) -> Self {
        self.fallbacks.push(model.into());
        self
    }

    /// The length of each of the model's turns.
    pub fn max_tokens(self, max_tokens: u32) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }

    /// How freely the model chooses its words.
    pub fn temperature(mut self, temperature: f64) -> Self {
        self.request.temperature = Some(temperature);
        self
    }

    /// What all its requests may cost together. The agent's own limit still holds.
    pub fn max_cost_cents(self, cents: u64) -> Self {
        Self { max_cost_cents: Some(cents), ..self }
    }

    /// Takes the text of an answer that was cut, filtered, refused or broken off, which is otherwise an error.
    ///
    /// [`Answer::incomplete`] says which. The tool calls of such an answer are never made.
    pub fn allow_partial(mut self) -> Self {
        self.request.allows_partial = true;
        self
    }

    /// Lets the model call these tools until it has an answer.
    pub fn tools(self, tools: Tools) -> Self {
        Self { tools: Some(tools), ..self }
    }

    /// Gives a `T` in place of text. An answer that does not fit goes back to the model for repair.
    pub async fn typed<T: DeserializeOwned + JsonSchema>(mut self) -> Result<Answer<T>> {
        let (ctx, tools) = (self.ctx.clone(), self.tools.take());
        let mut dialogue = self.open(&ctx).map_err(AiError::raise)?;
        let shape = dialogue.expect::<T>().map_err(AiError::raise)?;
        let reply = answer(&mut dialogue, tools, None).await?;
        dialogue.repaired(&shape, reply).await
    }

    /// Gives `on_piece` the text as it comes, and then the whole answer. With tools, it comes as one piece.
    ///
    /// A replay gets the answer and no pieces. After a crash in the middle, the error is
    /// [`Interrupted`](AiErrorKind::Interrupted).
    pub async fn stream<F>(mut self, mut on_piece: impl FnMut(String) -> F + Send) -> Result<Answer>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let (ctx, tools) = (self.ctx.clone(), self.tools.take());
        let mut dialogue = self.open(&ctx).map_err(AiError::raise)?;
        let undelivered =
            |error| AiError::new(AiErrorKind::Failed, "the answer was not delivered").with_detail(error);
        let mut sink = move |piece| on_piece(piece).map(move |sent| sent.map_err(undelivered)).boxed();
        let reply = answer(&mut dialogue, tools, Some(&mut sink)).await?;
        Ok(dialogue.into_answer(&reply, reply.text.clone()))
    }

    /// [Streams](Self::stream) the answer to the task's caller as the task's output. The capability then returns `()`.
    pub async fn stream_output(self) -> Result<Answer> {
        let ctx = &self.ctx.clone();
        let answer = self.stream(|piece| ctx.chunk(piece, false)).await?;
        ctx.chunk("", true).await?;
        Ok(answer)
    }

    fn open(self, ctx: &Context) -> Result<Dialogue<'_>, AiError> {
        let ai = Ai::of(ctx)?;
        if self.prompt.trim().is_empty() && self.images.is_empty() {
            return Err(AiError::invalid("the prompt is empty"));
        }
        let mut models = if self.model.is_some() { Vec::new() } else { ai.models.clone() };
        for model in self.model.iter().chain(&self.fallbacks) {
            models.push(ai.known(model)?);
        }
        let mut request = self.request;
        request.turns.push(Turn::User(self.prompt, self.images));
        let label = label(&json!([self.model, request.system, request.turns]).to_string());
        request.max_tokens = self.max_tokens.unwrap_or(ai.answer_tokens());
        request.temperature = request.temperature.or(ai.temperature);
        let max_cost_cents = self.max_cost_cents.into_iter().chain(ai.max_cost_cents).min();
        Ok(Dialogue {
            ctx,
            ai,
            models,
            request,
            max_cost_cents,
            label,
            usage: Usage::default(),
            trace: Trace::default(),
        })
    }
}

async fn answer(
    dialogue: &mut Dialogue<'_>,
    tools: Option<Tools>,
    sink: Option<&mut Sink<'_>>,
) -> Result<Reply> {
    let Some(tools) = tools else { return dialogue.next_in_words(sink).await };
    let reply = Box::pin(dialogue.use_tools(&tools)).await?;
    if let Some(sink) = sink {
        let (name, delivering) =
            (format!("deliver {}", dialogue.label), async { sink(reply.text.clone()).await });
        crate::journal::recorded(dialogue.ctx, &name, delivering).await?.map_err(AiError::raise)?;
    }
    Ok(reply)
}

impl IntoFuture for ModelCall {
    type Output = Result<Answer>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            let (ctx, tools) = (self.ctx.clone(), self.tools.take());
            let mut dialogue = self.open(&ctx).map_err(AiError::raise)?;
            let reply = answer(&mut dialogue, tools, None).await?;
            Ok(dialogue.into_answer(&reply, reply.text.clone()))
        })
    }
}

impl fmt::Debug for ModelCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelCall").field("model", &self.model).finish_non_exhaustive()
    }
}
