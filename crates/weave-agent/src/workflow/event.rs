use std::{fmt, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use weave_a2a::{Artifact, Message, TaskState, Update};
use weave_client::Listener;

/// With this much progress and this many chunks unread, nodes stop reading their streams.
const MAX_UNREAD_UPDATES: usize = 64;

/// Something that happened to a node. It displays as one line, with no word of another agent's.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WorkflowEvent {
    /// The node's name.
    pub node: String,
    /// What happened.
    pub kind: NodeEvent,
}

/// A node that starts ends with one of `Finished`, `Failed` and `Canceled`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum NodeEvent {
    /// All that it comes after have finished.
    Started,
    /// Its task says how the work is going.
    Progress(Message),
    /// Its task sent an artifact, or more of one.
    #[non_exhaustive]
    Chunk {
        /// The new parts.
        artifact: Artifact,
        /// Whether the artifact is now whole.
        last: bool,
    },
    /// An attempt failed, and its chunks are void.
    #[non_exhaustive]
    Retrying {
        /// Which attempt, from 1.
        attempt: u32,
        /// The wait before the next.
        pause: Duration,
        /// What went wrong, in words fit for our own caller.
        reason: String,
    },
    /// It has its output.
    Finished,
    /// It failed for good.
    #[non_exhaustive]
    Failed {
        /// What went wrong, in words fit for our own caller.
        reason: String,
    },
    /// It was stopped because another node failed.
    Canceled,
}

type Queued = (WorkflowEvent, Option<OwnedSemaphorePermit>);

/// Where a run's events go; by default, nowhere.
///
/// The run's own events never wait, since a wait could reorder a replay. The limits on nodes and retries bound them.
#[derive(Clone, Default)]
pub(super) struct Events(Option<(mpsc::UnboundedSender<Queued>, Arc<Semaphore>)>);

impl Events {
    pub(super) fn channel() -> (Self, mpsc::UnboundedReceiver<Queued>) {
        let (sender, queue) = mpsc::unbounded_channel();
        (Self(Some((sender, Arc::new(Semaphore::new(MAX_UNREAD_UPDATES))))), queue)
    }

    pub(super) fn emit(&self, node: &str, kind: NodeEvent) {
        if let Some((sender, _)) = &self.0 {
            sender.send((WorkflowEvent { node: node.into(), kind }, None)).ok();
        }
    }

    pub(super) fn listener(&self, node: &str) -> Option<Listener> {
        let ((sender, room), node) = (self.0.clone()?, node.to_owned());
        Some(Arc::new(move |update| {
            let event = NodeEvent::of(update).map(|kind| WorkflowEvent { node: node.clone(), kind });
            let (sender, room) = (sender.clone(), room.clone());
            async move {
                if let Some(event) = event {
                    sender.send((event, room.acquire_owned().await.ok())).ok();
                }
            }
            .boxed()
        }))
    }
}

impl NodeEvent {
    fn of(update: Update) -> Option<Self> {
        let status = match update {
            Update::ArtifactUpdate(chunk) => {
                return Some(Self::Chunk { artifact: chunk.artifact, last: chunk.last_chunk });
            }
            Update::StatusUpdate(update) => update.status,
            Update::Task(task) => task.status,
            _ => return None,
        };
        status.message.filter(|_| status.state == TaskState::Working).map(Self::Progress)
    }
}

impl fmt::Display for WorkflowEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.node.escape_debug())?;
        match &self.kind {
            NodeEvent::Started => f.write_str("started"),
            NodeEvent::Progress(_) => f.write_str("made progress"),
            NodeEvent::Chunk { .. } => f.write_str("sent a chunk"),
            NodeEvent::Retrying { pause, .. } => write!(f, "retries in {pause:?}"),
            NodeEvent::Finished => f.write_str("finished"),
            NodeEvent::Failed { .. } => f.write_str("failed"),
            NodeEvent::Canceled => f.write_str("was canceled"),
        }
    }
}
