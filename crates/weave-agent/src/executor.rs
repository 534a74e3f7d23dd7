use std::sync::Arc;

use serde_json::Value;
use weave_a2a::{Activation, Artifact, Message, async_trait};
use weave_tasks::{Child, Executor, Origin, Outcome, Readmission, Run, StateWatcher, Webhooks, log::Head};

use crate::{
    Context, Error,
    audit::RunRecord,
    context::{OUTPUT_ARTIFACT, Services},
    handoff::Charge,
    inbound::{Admitted, Work},
    observe::{self, Scope},
    pass::{Memo, Pass},
    push::HttpWebhooks,
    sidecar::{Sidecar, UPSTREAM},
};

/// Runs what the guard admitted a caller to.
pub(crate) struct Capable {
    pub(crate) services: Arc<Services>,
    pub(crate) webhooks: Option<HttpWebhooks>,
    pub(crate) sidecar: Option<Arc<Sidecar>>,
}

#[async_trait]
impl Executor for Capable {
    type Caller = Admitted;

    async fn execute(&self, mut admitted: Admitted, run: Run) -> Outcome {
        let hold = admitted.take_hold();
        let (pass, work) = admitted.into_parts();
        let action = work.as_ref().map_or("", Work::action);
        let record = RunRecord::begin(&self.services.checkpoint, &pass, action, &run);
        let (registered, job) = match (work, &self.sidecar) {
            (Some(Work::Run(registered, job)), _) => (registered, job),
            (Some(Work::Forward(forward)), Some(sidecar)) => {
                let extensions = Activation::requesting(&pass.memo.extensions);
                let mandate = self.services.mandate(&pass, run);
                return record.end(Box::pin(sidecar.relay(mandate, extensions, forward)).await);
            }
            _ => return Error::internal("a task was started with no capability").into_outcome(),
        };
        let charge = match Box::pin(Charge::begin(&self.services.ledger, &pass.memo, &run, hold)).await {
            Ok(charge) => charge,
            Err(error) => return record.end(Error::from(error).into_outcome()),
        };
        let scope = pass.scope(run.task_id());
        let result = scope.around(job(Context::new(pass, registered, run, self.services.clone()))).await;
        Box::pin(charge.settle()).await;
        record.end(match result {
            Ok(Value::Null) => Outcome::completed(),
            Ok(output) => Outcome::completed().with_artifact(Artifact::new(OUTPUT_ARTIFACT, output)),
            Err(error) => error.into_outcome(),
        })
    }

    async fn readmit(&self, owner: &str, origin: &Origin) -> Readmission<Admitted> {
        Admitted::again(&self.services.checkpoint, owner, origin, self.sidecar.is_some())
            .await
            .map_or_else(Into::into, Readmission::Admitted)
    }

    async fn may_go_on(&self, owner: &str, origin: &Origin) -> Readmission<()> {
        Pass::again(&self.services.checkpoint, owner, origin)
            .await
            .map_or_else(Into::into, |_| Readmission::Admitted(()))
    }

    async fn cancel_child(
        &self,
        owner: &str,
        origin: &Origin,
        child: &Child,
    ) -> Result<(), weave_a2a::Error> {
        let (outbound, delegation) = (&self.services.outbound, Memo::of(origin)?.delegation);
        let caller = owner.parse().map_err(weave_a2a::Error::internal)?;
        match &self.sidecar {
            Some(sidecar) if child.agent == UPSTREAM => {
                let context = origin.message.context_id.clone().unwrap_or_default();
                sidecar.cancel(&child.task, &context, &caller, &delegation.behalf).await
            }
            _ => {
                let behalf = delegation.onward_behalf(&caller, outbound.id());
                Scope::of_origin(origin).around(outbound.cancel_child(child, behalf)).await
            }
        }
    }

    fn span(&self, task: &Head) -> tracing::Span {
        observe::log_span(self.services.outbound.id(), task)
    }

    fn state_watcher(&self) -> Option<Arc<dyn StateWatcher>> {
        self.services.outbound.observers().map(|observers| observers.clone() as _)
    }

    fn webhooks(&self) -> Option<&dyn Webhooks> {
        self.webhooks.as_ref().map(|webhooks| webhooks as _)
    }

    async fn announce(&self, body: &str) -> weave_tasks::Delivery {
        match &self.services.approval_webhook {
            Some(webhook) => webhook.deliver(body).await,
            None => weave_tasks::Delivery::Refused("the agent has no approval webhook".into()),
        }
    }

    fn reply(&self, admitted: &Admitted, message: &Message) -> Option<Message> {
        admitted.capability()?.capability.direct_reply.as_ref()?(message)
    }
}
