use std::sync::Arc;

use weave_a2a::{Error, Message, async_trait};
use weave_guard::{arguments_of, quota};
use weave_tasks::{
    Child, Delivery, Executor, NeededApproval, Origin, Outcome, ResumeDecision, Run, StateWatcher, Webhooks,
    log::Head,
};

use super::{
    Admitted,
    run_record::{RunRecord, note_start},
    task_events::{TaskEvents, log_span},
};
use crate::{
    admission::{Admission, StoredAdmission},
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

    async fn readmit(&self, _: &str, origin: &Origin) -> ResumeDecision<Box<Admitted>> {
        // The code comes first: policy may rightly refuse a capability that this build lacks, and another have it.
        let is_handoff = StoredAdmission::of(origin).is_ok_and(|stored| stored.handoff.is_some());
        let work = match self.tasks.worker.resume(origin, is_handoff) {
            Ok(work) => work,
            Err(reason) => return self.without_work(reason),
        };
        let resuming =
            |admission| ResumeDecision::Admitted(Admitted::resuming(admission, origin.action.clone(), work));
        self.tasks.admit_again(origin).await.map_or_else(Into::into, resuming)
    }

    fn note_withheld(&self, admitted: &Box<Admitted>, task: &Head) {
        note_start(&self.tasks.policy, admitted, task.id());
    }

    async fn admit_approved(&self, origin: &Origin) -> ResumeDecision<Box<Admitted>> {
        let (worker, stored) = (&self.tasks.worker, StoredAdmission::of(origin).ok());
        let memo = stored.as_ref().and_then(|stored| stored.send_memo.as_deref());
        let work = match worker.begin(origin, memo, stored.as_ref().is_some_and(|it| it.handoff.is_some())) {
            Ok(work) => work,
            Err(reason) => return self.without_work(reason),
        };
        // Work that starts while an upstream is away would fail, and its approvals would be lost with it.
        if let Some((name, Err(_))) = worker.health().await {
            return NotPermitted::Refused(format!("its {name} is not available")).into();
        }
        self.decide_approved(origin, None).await.map_or_else(Into::into, |(admission, needed)| {
            ResumeDecision::Admitted(
                Admitted::resuming(admission, origin.action.clone(), work).after_wait(needed),
            )
        })
    }

    async fn review_approved(
        &self,
        origin: &Origin,
        message: &Message,
    ) -> ResumeDecision<Vec<NeededApproval>> {
        let decided = self.decide_approved(origin, Some(message)).await;
        decided.map_or_else(Into::into, |(_, needed)| ResumeDecision::Admitted(needed))
    }

    fn check_version(&self, task: &Head) -> Result<(), String> {
        task.code_version().map_or(Ok(()), |version| self.tasks.worker.check_version(task.action(), version))
    }

    async fn may_go_on(&self, _: &str, origin: &Origin) -> ResumeDecision<()> {
        self.tasks.admit_again(origin).await.map_or_else(Into::into, |_| ResumeDecision::Admitted(()))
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
        match &self.services.requests.webhook {
            Some(webhook) => webhook.deliver(body).await,
            None => Delivery::Refused("the agent has no approval webhook".into()),
        }
    }

    fn reply(&self, admitted: &Box<Admitted>, message: &Message) -> Option<Message> {
        admitted.work.as_ref()?.direct_reply(message)
    }
}

impl TaskExecutor {
    fn without_work<C>(&self, reason: &str) -> ResumeDecision<C> {
        match self.tasks.worker.is_journaled() {
            true => ResumeDecision::Held(reason.into()),
            // Another program goes on with the work until the task's end cancels it there.
            false => NotPermitted::Refused(reason.into()).into(),
        }
    }

    /// Decides a message again after its wait, and gives the requests that policy asks for now.
    async fn decide_approved(
        &self,
        origin: &Origin,
        follow_up: Option<&Message>,
    ) -> Result<(Admission, Vec<NeededApproval>), NotPermitted> {
        let (message, arguments) = match follow_up {
            Some(message) => (message, arguments_of(message)),
            None => (&origin.message, self.tasks.worker.arguments(&origin.action, &origin.message)),
        };
        let other_readings = self.tasks.worker.other_readings(message);
        let (admission, demands) = self.tasks.decide_again(origin, follow_up, other_readings).await?;
        let requester = (admission.owner.caller(), &admission.stored.delegation.behalf);
        let metadata =
            admission.stored.request_metadata.clone().filter(|_| follow_up.is_none()).unwrap_or_default();
        let needed =
            self.services.requests.for_message(&demands, (message, &metadata), &arguments, requester);
        Ok((admission, needed.map_err(NotPermitted::Refused)?))
    }
}
