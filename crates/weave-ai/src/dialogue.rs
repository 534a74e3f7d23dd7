//! The requests of one call, each a step of its task.

use weave_agent::{Context, Result};

use crate::{
    Ai, AiError, AiErrorKind, Answer, Trace, Usage,
    demands::{Approved, Next},
    journal::{at_most_once, recorded},
    model::{Outcome, Question, Reply, Request, Sink},
    provider::ModelName,
};

pub(crate) struct Dialogue<'a> {
    pub(crate) ctx: &'a Context,
    pub(crate) ai: &'a Ai,
    pub(crate) models: Vec<ModelName>,
    pub(crate) request: Request,
    pub(crate) max_cost_cents: Option<u64>,
    /// In the name of each step.
    pub(crate) label: String,
    pub(crate) usage: Usage,
    pub(crate) trace: Trace,
}

impl Dialogue<'_> {
    /// The model's next turn.
    pub(crate) async fn next(&mut self, mut sink: Option<&mut Sink<'_>>) -> Result<Reply> {
        let (name, mut approved) =
            (format!("model {} {}", self.label, self.trace.turns), Approved::default());
        let reply = loop {
            let outcome = self.ask(&name, &approved, sink.as_deref_mut()).await?;
            self.usage = self.usage.plus(outcome.usage);
            if let Next::Done(reply) = approved.after(self.ctx, &name, outcome.reply).await? {
                break reply;
            }
        };
        self.trace.turns += 1;
        // A journal may hold a cut answer that was taken when it was written.
        reply.and_then(|reply| reply.accepted(&self.request)).map_err(AiError::raise)
    }

    async fn ask(&self, name: &str, approved: &Approved, sink: Option<&mut Sink<'_>>) -> Result<Outcome> {
        let question = Question {
            ctx: self.ctx,
            ai: self.ai,
            models: &self.models,
            request: &self.request,
            spent_micros: self.usage.cost_micros,
            max_cost_cents: self.max_cost_cents,
            approved: &approved.0,
        };
        match sink {
            None => recorded(self.ctx, name, Box::pin(question.ask(None))).await,
            // The pieces that are out cannot be taken back, and a second answer would not go on from them.
            Some(sink) => {
                at_most_once(self.ctx, name, Box::pin(question.ask(Some(sink)))).await?.ok_or_else(|| {
                    AiError::new(
                        AiErrorKind::Interrupted,
                        "the agent restarted in the middle of a streamed answer",
                    )
                    .raise()
                })
            }
        }
    }

    /// The same, where nothing but words will do.
    pub(crate) async fn next_in_words(&mut self, sink: Option<&mut Sink<'_>>) -> Result<Reply> {
        self.request.is_closing = true;
        let reply = self.next(sink).await?;
        if !reply.text.trim().is_empty() {
            return Ok(reply);
        }
        let why = self.trace.limit.map_or("when it was offered none".into(), |limit| format!("past {limit}"));
        Err(AiError::bad_output(format!("{} gave no answer, and asked for tools {why}", reply.model)).raise())
    }

    pub(crate) fn into_answer<T>(self, reply: &Reply, value: T) -> Answer<T> {
        let (model, is_truncated, incomplete) = (reply.model.clone(), reply.is_truncated, reply.incomplete());
        Answer { value, model, is_truncated, incomplete, usage: self.usage, trace: self.trace }
    }
}
