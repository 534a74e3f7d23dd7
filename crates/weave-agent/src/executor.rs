use serde_json::Value;
use weave_a2a::{Artifact, Message, async_trait};
use weave_tasks::{Executor, Outcome, Run, Webhooks};

use crate::{Context, Error, Outbound, context::OUTPUT_ARTIFACT, inbound::Admitted, push::HttpWebhooks};

/// Runs the capability that the guard admitted a caller to.
pub(crate) struct Capable {
    pub(crate) outbound: Outbound,
    pub(crate) webhooks: Option<HttpWebhooks>,
}

#[async_trait]
impl Executor for Capable {
    type Caller = Admitted;

    async fn execute(&self, admitted: Admitted, run: Run) -> Outcome {
        let (caller, permit, extensions, Some((registered, job))) = admitted.into_parts() else {
            return Error::internal("a task was started with no capability").into_outcome();
        };
        let job = job(Context::new(caller, permit, extensions, run, self.outbound.clone()));
        let result = match registered.capability.timeout {
            Some(limit) => (tokio::time::timeout(limit, job).await)
                .unwrap_or_else(|_| Err(Error::failed(format!("the task did not end within {limit:?}")))),
            None => job.await,
        };
        match result {
            Ok(Value::Null) => Outcome::completed(),
            Ok(output) => Outcome::completed().with_artifact(Artifact::new(OUTPUT_ARTIFACT, output)),
            Err(error) => error.into_outcome(),
        }
    }

    fn webhooks(&self) -> Option<&dyn Webhooks> {
        self.webhooks.as_ref().map(|webhooks| webhooks as _)
    }

    fn reply(&self, admitted: &Admitted, message: &Message) -> Option<Message> {
        admitted.capability()?.capability.direct_reply.as_ref()?(message)
    }
}
