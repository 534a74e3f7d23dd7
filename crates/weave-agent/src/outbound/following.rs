//! Following a child task's stream, and renewing its chain when it asks.

use tokio::time::timeout;
use weave_a2a::{Client, EventStream, Task, TaskState};
use weave_tasks::Step;

use super::{CallError, child::REQUEST_TIMEOUT, signing::renewal, watch::Watching};
use crate::{awaits_renewal, delegation::Mandate};

/// A stream has no end to its size; past this the child is asked for its whole task, which has one.
const MAX_STREAMED_BYTES: usize = 32 << 20;

/// The wait for a child that exists.
pub(super) struct Following<'a> {
    pub(super) client: Client,
    pub(super) mandate: &'a Mandate,
    pub(super) step: &'a Step,
}

impl Following<'_> {
    /// `None` if the stream gave out first.
    pub(super) async fn fold(
        &self,
        mut task: Task,
        mut events: EventStream,
        watching: &mut Watching<'_>,
    ) -> Option<Task> {
        let mut room = MAX_STREAMED_BYTES;
        while !is_over(&task) {
            let update = watching.next(&mut events).await?;
            room = room.checked_sub(serde_json::to_vec(&update).ok()?.len())?;
            let is_status = update.state().is_some();
            task.apply(update);
            task.history.clear();
            if is_status {
                self.renew(&task).await.ok()?;
            }
        }
        Some(task)
    }

    /// Gives the child a fresh chain if it asks for one, asking our own caller first if we must.
    pub(super) async fn renew(&self, child: &Task) -> Result<(), CallError> {
        if !awaits_renewal(&child.status) {
            return Ok(());
        }
        self.mandate.fresh(self.step).await?;
        self.step.attached();
        let sent = timeout(
            REQUEST_TIMEOUT,
            self.client.send_message(renewal(child.id.clone()).returning_immediately()),
        )
        .await;
        // Any other failure shows at the next look at the child.
        match sent.map(|sent| sent.map_err(CallError::from)) {
            Ok(Err(denied @ CallError::Denied { .. })) => Err(denied),
            _ => Ok(()),
        }
    }
}

/// Somebody else settles an approval, but a question is for us, and a call has no answer to give.
pub(super) fn is_over(task: &Task) -> bool {
    task.status.state.is_terminal() || task.status.state == TaskState::InputRequired
}
