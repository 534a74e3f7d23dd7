//! `EraseTasks`.
//!
//! The tasks go last, since they lead to all the rest. So an erasure that is cut short is finished by asking again.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde_json::json;
use tokio::time::{Instant, sleep};
use weave_a2a::{Error, ErrorKind, TaskId};
use weave_client::{
    approvals::check_id,
    operator::{EraseTasks, Erasure, ErasureReport},
};
use weave_tasks::log::{Head, Only};

use super::record::ActionRecord;
use crate::{
    backend::{TaskBackend, task_events::read_label},
    context::ErasedTask,
};

const MAX_TASKS: usize = 50_000;
const AT_ONCE: usize = 32;
/// The first messages of a batch are in memory together.
const BATCH_BYTES: u64 = 64 << 20;
/// How long the cancels of a task's calls get to be delivered.
const CANCEL_TIME: Duration = Duration::from_secs(5);
const CANCEL_POLL: Duration = Duration::from_millis(50);

impl TaskBackend {
    pub(super) async fn erase(
        self: Arc<Self>,
        erase: EraseTasks,
        record: ActionRecord,
    ) -> Result<ErasureReport, Error> {
        let mut heads = self.heads_of(&erase.of).await?;
        let has_more = heads.drain(heads.len().min(MAX_TASKS)..).next().is_some();
        let open = Vec::from_iter(heads.iter().filter(|head| !head.state().is_terminal()));
        if let Some(first) = open.first().filter(|_| !erase.force) {
            return Err(not_ready(format!(
                "{} of the tasks have not ended, such as {}",
                open.len(),
                first.id()
            )));
        }
        let mut payloads = weave_authz::Erasure::default().caused_by(record.permit.cause());
        payloads = payloads.tasks(heads.iter().map(Head::id));
        let (payloads, record) = match &erase.of {
            Erasure::Task(task) => {
                (payloads.tasks(heads.is_empty().then_some(task)), record.with("task_id", json!(task)))
            }
            Erasure::Context(_) => (payloads, record),
            Erasure::Origin(origin) => (payloads.origin(origin.clone()), record),
        };
        let (log, record) = (record.log.clone(), record.with("tasks", heads.len().into()));
        let erasing = async move {
            self.end_all(&heads, erase.force).await?;
            let audit = log.erase(payloads).await.map_err(|error| unfinished(Error::internal(error)))?;
            let memory_values = self.erase_stored(&erase.of, &heads).await.map_err(unfinished)?;
            let (audit_records, kept) = (audit.records, audit.left());
            Ok(ErasureReport { tasks: heads.len(), memory_values, audit_records, kept, has_more })
        };
        record.around(erasing).await
    }

    /// One more than an erasure takes, if there are so many.
    async fn heads_of(&self, erasure: &Erasure) -> Result<Vec<Head>, Error> {
        if let Erasure::Task(task) = erasure {
            check_id("of.task", task.as_str())?;
            // One that has been pruned may still have memory and audit records.
            return match self.engine.find(task).await {
                Err(error) if error.kind() == ErrorKind::TaskNotFound => Ok(Vec::new()),
                found => Ok(vec![found?]),
            };
        }
        let fits = |head: &Head| {
            std::future::ready(match erasure {
                Erasure::Task(task) => head.id() == task,
                Erasure::Context(context) => head.context() == context,
                Erasure::Origin(origin) => {
                    erased_task(head).origin.as_ref().map_or(head.owner(), |first| first.as_str())
                        == origin.as_str()
                }
            })
        };
        self.engine.all_heads(Only::All, None).try_filter(fits).take(MAX_TASKS + 1).try_collect().await
    }

    /// Gives how many values of memory there were.
    async fn erase_stored(&self, erasure: &Erasure, heads: &[Head]) -> Result<usize, Error> {
        let values = self.services.memory.erase(erasure, heads.iter().map(erased_task).collect()).await?;
        self.services.children.erase_all_of(erasure).await?;
        let mut bytes = 0;
        let batches = heads.chunk_by(|head, _| {
            bytes = if bytes < BATCH_BYTES { bytes + head.bytes() } else { 0 };
            bytes > 0
        });
        for batch in Vec::from_iter(batches) {
            let mut origins = Vec::new();
            for some in batch.chunks(AT_ONCE) {
                origins.extend(
                    try_join_all(some.iter().map(|it| self.engine.origin(it.owner(), it.id()))).await?,
                );
            }
            self.services.children.erase(&origins).await?;
            self.worker().erase(&origins).await?;
            for some in batch.chunks(AT_ONCE) {
                try_join_all(some.iter().map(|head| self.engine.erase(head.owner(), head.id()))).await?;
            }
        }
        self.engine.scrub().await.map(|()| values)
    }

    /// A call whose cancel is lost could still be approved and carried out.
    async fn end_all(&self, heads: &[Head], force: bool) -> Result<(), Error> {
        let busy = Vec::from_iter(heads.iter().filter(|head| head.ended_at().is_none()).cloned());
        let cancel = |head: Head| async move {
            match self.cancel_any(&head).await {
                Err(error) if error.kind() != ErrorKind::TaskNotCancelable => Err(error),
                _ => Ok(()),
            }
        };
        stream::iter(busy.clone()).map(Ok).try_for_each_concurrent(AT_ONCE, cancel).await?;
        let give_up = Instant::now() + CANCEL_TIME;
        for task in busy.iter().map(Head::id) {
            if !self.cancels_delivered(task, give_up).await? && !force {
                return Err(not_ready(format!("task {task} has yet to cancel a call at another agent")));
            }
        }
        Ok(())
    }

    async fn cancels_delivered(&self, task: &TaskId, give_up: Instant) -> Result<bool, Error> {
        while self.engine.find(task).await?.has_undelivered_cancel() {
            if Instant::now() >= give_up {
                return Ok(false);
            }
            sleep(CANCEL_POLL).await;
        }
        Ok(true)
    }
}

fn erased_task(head: &Head) -> ErasedTask {
    ErasedTask {
        id: head.id().clone(),
        context: head.context().clone(),
        owner: head.owner().into(),
        caller: super::caller_of(head),
        origin: (super::user_of(head).map(|user| user.id().clone()))
            .or_else(|| read_label(head).and_then(|(_, _, chain)| chain.into_iter().next())),
    }
}

fn not_ready(problem: String) -> Error {
    Error::new(
        ErrorKind::UnsupportedOperation,
        format!("nothing is erased: {problem}; wait, or erase with force"),
    )
}

fn unfinished(error: Error) -> Error {
    tracing::error!(error = &error as &dyn std::error::Error, "an erasure is not finished");
    let problem = "the erasure is not finished; mend what the agent's log names, and erase again";
    Error::new(ErrorKind::Internal, problem).with_source(error)
}
