//! Trust is not checked once: while a call is open, each change of policy decides it again.

use std::sync::Arc;

use futures::StreamExt;
use weave_a2a::{Error, EventStream, Response};
use weave_authz::{AuditLevel, Changes, Enforcer, PolicyInput, Refusal};

/// Watches over one permitted call.
pub(crate) struct Vigil {
    pub(crate) enforcer: Enforcer,
    /// Taken before the first decision, so that no change falls in between.
    pub(crate) changes: Changes,
    pub(crate) input: PolicyInput,
    pub(crate) level: AuditLevel,
}

impl Vigil {
    /// Gives up on the answer, or on the rest of its stream, once policy refuses. The task goes on.
    pub(crate) async fn keep(
        mut self,
        answer: impl Future<Output = Result<Response, Error>>,
    ) -> Result<Response, Error> {
        Ok(match self.unless_refused(answer).await?? {
            Response::Stream(events) => Response::Stream(self.keep_stream(events)),
            unary => unary,
        })
    }

    fn keep_stream(mut self, mut events: EventStream) -> EventStream {
        Box::pin(async_stream::try_stream! {
            while let Some(event) = self.unless_refused(events.next()).await? {
                yield event?;
            }
        })
    }

    async fn unless_refused<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                () = self.changes.changed() => {
                    // Boxed, so that idle streams do not each carry the room for a decision.
                    Box::pin(self.enforcer.check(&self.input, self.level)).await.map_err(refused)?;
                }
                done = &mut work => return Ok(done),
            }
        }
    }
}

/// What a caller learns of a refusal. The refusal itself stays behind as the source.
pub(crate) fn refused(refusal: Refusal) -> Error {
    Error::denied(refusal.reason(), refusal.decision_id()).with_source(refusal)
}

/// The capability that a request concerns, and the input that its task began with.
#[derive(Clone)]
pub(crate) struct Subject {
    pub(crate) action: Arc<str>,
    pub(crate) arguments: Arc<serde_json::Value>,
}

impl Subject {
    pub(crate) fn describe(&self, input: PolicyInput) -> PolicyInput {
        input.with_action(&*self.action).with_arguments(self.arguments.clone())
    }
}
