//! Group commit: whatever arrives during one commit goes into the next.

use std::{error::Error, sync::Arc};

use bytes::Bytes;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    backend::{Backend, WAIT_LIMIT, too_slow},
    columns::{RecordRow, TaskRow},
};
use crate::{
    StoreError,
    log::{GROUP_BYTES, GROUP_LENGTH, Written},
};

const QUEUE_LENGTH: usize = 1024;

pub(super) enum Edit {
    Task(Box<TaskRow>),
    Record(RecordRow),
}

#[derive(Clone)]
pub(super) struct Queue(mpsc::Sender<Waiting>);

struct Waiting {
    edit: Edit,
    since: Instant,
    answer: oneshot::Sender<Result<Written, StoreError>>,
}

impl Queue {
    /// The future commits what is queued, and ends after the last clone of the queue is dropped.
    pub(super) fn new(backend: Arc<dyn Backend>) -> (Self, impl Future<Output = ()>) {
        let (sender, mut queue) = mpsc::channel(QUEUE_LENGTH);
        let committing = async move {
            while let Some(first) = queue.recv().await {
                // The other calls that are ready add their edits meanwhile.
                tokio::task::yield_now().await;
                commit(&*backend, gather(first, &mut queue)).await;
            }
        };
        (Self(sender), committing)
    }

    /// Waits for the commit's own outcome, so an edit is never begun after its caller was told that it failed.
    pub(super) async fn submit(&self, edit: Edit) -> Result<Written, StoreError> {
        let (answer, answered) = oneshot::channel();
        let queued = self.0.send_timeout(Waiting { edit, since: Instant::now(), answer }, WAIT_LIMIT).await;
        queued.map_err(|_| StoreError::Unavailable("the queue of writes is not moving".into()))?;
        answered.await.map_err(|_| StoreError::Unavailable("the store has shut down".into()))?
    }
}

impl Edit {
    fn size(&self) -> usize {
        match self {
            Self::Task(task) => task.head.len() + task.entries.iter().map(Bytes::len).sum::<usize>(),
            Self::Record(record) => record.expected.iter().chain(&record.value).map(Bytes::len).sum(),
        }
    }
}

fn gather(first: Waiting, queue: &mut mpsc::Receiver<Waiting>) -> Vec<Waiting> {
    let (mut group, mut bytes) = (Vec::new(), 0);
    for waiting in std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok())) {
        if waiting.since.elapsed() > WAIT_LIMIT {
            waiting.answer.send(Err(StoreError::Unavailable(too_slow().into()))).ok();
            continue;
        }
        bytes += waiting.edit.size();
        group.push(waiting);
        if group.len() == GROUP_LENGTH || bytes >= GROUP_BYTES {
            break;
        }
    }
    group
}

async fn commit(backend: &dyn Backend, group: Vec<Waiting>) {
    if group.is_empty() {
        return;
    }
    let (edits, answers): (_, Vec<_>) =
        group.into_iter().map(|waiting| (waiting.edit, waiting.answer)).unzip();
    match backend.commit(edits).await.map_err(Arc::<dyn Error + Send + Sync>::from) {
        Ok(saved) => {
            for (answer, is_saved) in answers.into_iter().zip(saved) {
                answer.send(Ok(if is_saved { Written::Saved } else { Written::Conflict })).ok();
            }
        }
        Err(error) => {
            for answer in answers {
                answer.send(Err(StoreError::Unavailable(error.clone().into()))).ok();
            }
        }
    }
}
