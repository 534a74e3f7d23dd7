use std::{sync::Arc, time::Duration};

use serde_json::value::RawValue;
use weave_a2a::{Error, Message, async_trait};

use crate::{
    Child, NeededApproval, Origin, Outcome, Renewal, ResumeDecision, Run, StateWatcher, Webhooks, log::Head,
};

/// Who makes a request, as far as the engine needs to know.
pub trait Caller: Send + Sync + 'static {
    /// Callers with the same owner share tasks. To any other, those tasks do not exist.
    fn owner(&self) -> &str;

    /// A label for a task that this caller starts, which [`Origin`](crate::Origin) gives back.
    fn action(&self) -> &str {
        ""
    }

    /// Whether a task that this caller starts is journaled, and runs again after an interruption or a long wait.
    fn is_durable(&self) -> bool {
        false
    }

    /// The version of the code that such a task starts on, for [`Executor::check_version`].
    fn code_version(&self) -> Option<&str> {
        None
    }

    /// Whether such a task must be saved before its executor runs, as when starting it uses up a token.
    ///
    /// Other tasks that are not durable are saved once they write, wait or end, whichever comes first.
    fn must_save_first(&self) -> bool {
        false
    }

    /// Names the agent that does such a task's work, if the task only mirrors it. That agent is the task's first
    /// [`Child`], under the task's own ID, until an [`Outcome::mirroring`] ends both.
    fn mirrors(&self) -> Option<&str> {
        None
    }

    /// How long such a task may take, waits and restarts included.
    fn time_limit(&self) -> Option<Duration> {
        None
    }

    /// What [`Executor::readmit`] needs to know of this caller beside its owner.
    fn memo(&self) -> Option<Box<RawValue>> {
        None
    }

    /// What to store with this caller's message to an existing task, for the executor alone.
    fn follow_up_memo(&self) -> Option<Box<RawValue>> {
        None
    }

    /// A short text for [`Head::label`]. Unlike the memo, it is saved again with each write.
    fn label(&self) -> Option<String> {
        None
    }

    /// The approvals without which the executor may not have this caller's message. The task shows AUTH_REQUIRED
    /// until they are given, and ends as REJECTED if one is not.
    fn needed_approvals(&self) -> &[NeededApproval] {
        &[]
    }

    /// A fresh credential that comes with this caller's message to an existing task.
    fn renewal(&self) -> Option<Renewal> {
        None
    }
}

impl Caller for String {
    fn owner(&self) -> &str {
        self
    }
}

/// The work behind tasks.
#[async_trait]
pub trait Executor: Send + Sync + 'static {
    /// What the engine demands with each request.
    type Caller: Caller;

    /// Does one task. The future is dropped if the task is canceled; a panic fails the task.
    async fn execute(&self, caller: Self::Caller, run: Run) -> Outcome;

    /// Says why this code may not resume a task of that [`Head::code_version`]. The task is then left to other engines,
    /// and held if none takes it.
    fn check_version(&self, _task: &Head) -> Result<(), String> {
        Ok(())
    }

    /// Makes the caller anew for a durable task that is about to run again, if it still may.
    async fn readmit(&self, _owner: &str, _origin: &Origin) -> ResumeDecision<Self::Caller> {
        ResumeDecision::Refused(Outcome::failed("the agent cannot resume tasks"))
    }

    /// Hears that `caller` has made a task whose first message [needs approval](Caller::needed_approvals).
    fn note_withheld(&self, _caller: &Self::Caller, _task: &Head) {}

    /// Makes the caller anew for such a task, durable or not, once its requests are approved. The task starts unless
    /// that caller needs more.
    async fn admit_approved(&self, _origin: &Origin) -> ResumeDecision<Self::Caller> {
        ResumeDecision::Refused(Outcome::failed("the agent cannot start a task that has waited"))
    }

    /// Says what a later message needs now that its requests are approved.
    async fn review_approved(
        &self,
        _origin: &Origin,
        _message: &Message,
    ) -> ResumeDecision<Vec<NeededApproval>> {
        ResumeDecision::Admitted(Vec::new())
    }

    /// Whether a task may go on after a timer or an approval. A message has passed its own check.
    async fn may_go_on(&self, _owner: &str, _origin: &Origin) -> ResumeDecision<()> {
        ResumeDecision::Admitted(())
    }

    /// Cancels a child that one of `owner`'s tasks [adopted](Run::adopt). After an error it is tried again.
    async fn cancel_child(&self, _owner: &str, _origin: &Origin, _child: &Child) -> Result<(), Error> {
        Ok(())
    }

    /// How to post push notifications. With `None` the engine refuses their configs.
    fn webhooks(&self) -> Option<&dyn Webhooks> {
        None
    }

    /// Tries once, within a bounded time, to deliver what was given to [`Run::announce`].
    async fn announce(&self, _body: &str) -> crate::Delivery {
        crate::Delivery::Done
    }

    /// Answers a message directly, so that no task is made.
    fn reply(&self, _caller: &Self::Caller, _message: &Message) -> Option<Message> {
        None
    }

    /// The span in which everything that is done for a task is logged.
    fn span(&self, task: &Head) -> tracing::Span {
        tracing::info_span!("task", task_id = %task.id(), action = task.action())
    }

    /// Who is told of the states that this engine saves. It is asked for once.
    fn state_watcher(&self) -> Option<Arc<dyn StateWatcher>> {
        None
    }
}
