//! The children that were open when the sidecar last stopped.
//!
//! A stop breaks the upstream's connections to them, and most agents then give up their task. That is no wish to
//! cancel, so such a child outlives the task, unless the upstream has taken it up again.

use parking_lot::Mutex;
use weave_a2a::{Error, TaskId};
use weave_client::ParentTask;
use weave_id::SpiffeId;
use weave_tasks::Child;

use crate::errors::stopped;

#[derive(Default)]
pub(crate) struct Interrupted(Mutex<Vec<(SpiffeId, Child)>>);

impl Interrupted {
    /// The children that a task has at other agents as it runs again.
    pub(crate) async fn of(parent: &ParentTask) -> Result<Self, Error> {
        let children = parent.run.children().await.map_err(stopped)?.into_iter();
        // The upstream is among them, under a name that is no SPIFFE ID.
        let at_peer = |child: Child| Some((child.agent.parse().ok()?, child));
        Ok(Self(Mutex::new(children.filter(|child| !child.is_detached).filter_map(at_peer).collect())))
    }

    /// The upstream has an answer about that task, or to the send with that key.
    pub(super) fn take_up(&self, peer: &SpiffeId, task: Option<&TaskId>, key: Option<&str>) {
        let is_it = |child: &Child| Some(&child.task) == task || Some(&*child.key) == key;
        self.0.lock().retain(|(agent, child)| agent != peer || !is_it(child));
    }

    /// Lets them outlive `parent`, which is about to end.
    pub(super) async fn detach_from(&self, parent: &ParentTask) -> Result<(), Error> {
        let children = std::mem::take(&mut *self.0.lock());
        for (peer, child) in children {
            if let Err(error) = parent.children_at(&peer).detach(&child.task).await {
                tracing::warn!(?child, %error, "the record of a child that goes on may expire before it ends");
            }
            parent.run.disown(&child).await.map_err(stopped)?;
            tracing::warn!(
                ?child,
                "a call that a restart broke was not taken up again; its task goes on, detached"
            );
        }
        Ok(())
    }
}
