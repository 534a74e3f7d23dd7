//! The engine under measurement.

use std::{ops::Range, path::Path, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use weave_a2a::{
    Artifact, Call, ContextId, Handler, Message, Request, Response, Task, TaskState, async_trait,
};
use weave_tasks::{
    Caller, Engine, Executor, Limits, Origin, Outcome, ResumeDecision, Run, RunError, SqliteStore,
};

use crate::Result;

pub(crate) const TASKS_PER_CONTEXT: usize = 10;
pub(crate) const CONCURRENT_SENDS: usize = 256;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
pub(crate) struct Agent {
    pub(crate) store: Arc<SqliteStore>,
    pub(crate) engine: Engine<Worker>,
    job: Job,
}

/// Every task has the same owner, which is the worst case for a list.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Job {
    Echo,
    AwaitApproval,
}

pub(crate) struct Worker;

impl Agent {
    pub(crate) async fn start(file: &Path, job: Job) -> Result<Self> {
        let store = Arc::new(SqliteStore::open(file).await?);
        Ok(Self { engine: Engine::new(Worker, store.clone(), Limits::default()), store, job })
    }

    pub(crate) async fn stop(self) {
        self.engine.drain(DAY).await;
        drop(self);
        // The file is closed in the background, and that is no part of the next start.
        tokio::time::sleep(Duration::from_millis(200)).await;
    }

    pub(crate) async fn handle(&self, request: Request) -> Result<Response> {
        Ok(self.engine.handle(Call::new(self.job), request).await?)
    }

    /// Makes a task for each number.
    pub(crate) async fn fill(&self, numbers: Range<usize>) -> Result<()> {
        let sends = stream::iter(numbers).map(async |number| {
            let agent = self.clone();
            tokio::spawn(async move { agent.send(number).await.map(drop) }).await?
        });
        sends.buffer_unordered(CONCURRENT_SENDS).try_collect().await
    }

    pub(crate) async fn send(&self, number: usize) -> Result<Task> {
        let message = Message::user(format!("release {number}")).with_context(context_of(number));
        let expected = if self.job == Job::Echo { TaskState::Completed } else { TaskState::AuthRequired };
        let Response::Reply(reply) = self.handle(Request::SendMessage(message.into())).await? else {
            return Err("a send got no reply".into());
        };
        let task = reply.into_task().filter(|task| task.status.state == expected);
        task.ok_or_else(|| format!("a task did not become {expected}").into())
    }
}

pub(crate) fn context_of(number: usize) -> ContextId {
    format!("conversation-{}", number / TASKS_PER_CONTEXT).into()
}

impl Caller for Job {
    fn owner(&self) -> &str {
        "spiffe://example.org/agent/planner"
    }

    fn is_durable(&self) -> bool {
        *self == Self::AwaitApproval
    }
}

#[async_trait]
impl Executor for Worker {
    type Caller = Job;

    async fn execute(&self, job: Job, run: Run) -> Outcome {
        match job {
            Job::Echo => Outcome::completed().with_artifact(Artifact::new("echo", run.message().text())),
            Job::AwaitApproval => ask(&run).await.unwrap_or_else(|error| Outcome::failed(error.to_string())),
        }
    }

    async fn readmit(&self, _: &str, _: &Origin) -> ResumeDecision<Job> {
        ResumeDecision::Admitted(Job::AwaitApproval)
    }
}

async fn ask(run: &Run) -> std::result::Result<Outcome, RunError> {
    let request =
        json!({"action": {"deploy": run.message().text()}, "approvers": ["spiffe://example.org/user/*"]});
    let id = run.request_approval(request, DAY, |id| Message::agent(format!("waiting for {id}"))).await?;
    run.await_approval(&id, DAY).await?;
    Ok(Outcome::completed())
}
