use std::sync::Arc;

use weave_a2a::{Error, Message, async_trait};
use weave_guard::quota;
use weave_tasks::{
    Child, Delivery, Executor, Origin, Outcome, ResumeDecision, Run, StateWatcher, Webhooks, log::Head,
};

use super::{
    Admitted,
    run_record::RunRecord,
    task_events::{TaskEvents, log_span},
};
use crate::{
    admission::StoredAdmission,
    context::Services,
    push::HttpWebhooks,
    task_policy::{NotPermitted, TaskPolicy},
};

/// Runs the work that the guard admitted a caller to.
pub(crate) struct TaskExecutor {
    pub(crate) tasks: Arc<TaskPolicy>,
    pub(crate) services: Arc<Services>,
    pub(crate) webhooks: Option<HttpWebhooks>,
}

#[async_trait]
impl Executor for TaskExecutor {
    type Caller = Box<Admitted>;

    async fn execute(&self, admitted: Box<Admitted>, run: Run) -> Outcome {
        let record = RunRecord::begin(&self.tasks.policy, &admitted, &run);
        record.end(match admitted.start(run, self.services.clone()) {
            // The run may begin within its request, whose quota of refusals is not for a task's own decisions.
            Some(running) => quota::exempt(running).await,
            None => crate::Error::internal("a task was started with no capability").into_outcome(),
        })
    }

    async fn readmit(&self, owner: &str, origin: &Origin) -> ResumeDecision<Box<Admitted>> {
        // The code comes first: policy may rightly refuse a capability that this build lacks, and another have it.
        let is_handoff = StoredAdmission::of(origin).is_ok_and(|stored| stored.handoff.is_some());
        let work = match self.tasks.worker.resume(origin, is_handoff) {
            Ok(work) => work,
            Err(reason) if self.tasks.worker.is_journaled() => return ResumeDecision::Held(reason.into()),
            // Another program goes on with the work until the task's end cancels it there.
            Err(reason) => return NotPermitted::Refused(reason.into()).into(),
        };
        let resuming =
            |admission| ResumeDecision::Admitted(Admitted::resuming(admission, origin.action.clone(), work));
        self.tasks.admit_again(owner, origin).await.map_or_else(Into::into, resuming)
    }

    fn check_version(&self, task: &Head) -> Result<(), String> {
        task.code_version().map_or(Ok(()), |version| self.tasks.worker.check_version(task.action(), version))
    }

    async fn may_go_on(&self, owner: &str, origin: &Origin) -> ResumeDecision<()> {
        self.tasks.admit_again(owner, origin).await.map_or_else(Into::into, |_| ResumeDecision::Admitted(()))
    }

    async fn cancel_child(&self, owner: &str, origin: &Origin, child: &Child) -> Result<(), Error> {
        let owner: weave_guard::Owner = owner.parse().map_err(Error::internal)?;
        let (caller, stored) = (owner.caller(), StoredAdmission::of(origin)?);
        // A peer chooses the IDs of its tasks, but its name is a SPIFFE ID.
        if child.agent.parse::<weave_id::SpiffeId>().is_err() {
            return self.tasks.worker.cancel_mirrored(caller, &stored.delegation.behalf, origin).await;
        }
        let outbound = &self.services.outbound;
        let behalf = stored.delegation.onward_behalf(caller, outbound.id());
        stored.scope(origin).around(outbound.cancel_child(child, behalf)).await
    }

    fn span(&self, task: &Head) -> tracing::Span {
        log_span(self.services.outbound.id(), task)
    }

    fn state_watcher(&self) -> Option<Arc<dyn StateWatcher>> {
        self.tasks.policy.observers().map(|observers| Arc::new(TaskEvents(observers.clone())) as _)
    }

    fn webhooks(&self) -> Option<&dyn Webhooks> {
        self.webhooks.as_ref().map(|webhooks| webhooks as _)
    }

    async fn announce(&self, body: &str) -> Delivery {
        match &self.services.approval_webhook {
            Some(webhook) => webhook.deliver(body).await,
            None => Delivery::Refused("the agent has no approval webhook".into()),
        }
    }

    fn reply(&self, admitted: &Box<Admitted>, message: &Message) -> Option<Message> {
        admitted.work.as_ref()?.direct_reply(message)
    }
}
