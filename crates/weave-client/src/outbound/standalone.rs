//! A call that no task makes. Nothing is stored for it.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use serde_json::Value;
use weave_a2a::{Reply, TaskId};
use weave_tasks::Child;

use super::{
    CallError, CallOptions, Outbound,
    call::{Prepared, output},
    cancel::child_of,
};

/// The send may arrive after its cancel, so the cancel is tried for about half a minute.
const CANCEL_TRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(7);

/// Cancels the task of a call that is given up.
struct CancelOnDrop(Option<(Outbound, Child)>);

impl Prepared {
    pub(super) async fn run_alone(
        self,
        options: CallOptions,
        limit: Duration,
        cancels_on_drop: bool,
    ) -> Result<Value, CallError> {
        let mut client = self.outbound.client_for(self.route.clone(), options).with_patience(limit);
        let (mut send, mut open_call) = (self.send(), CancelOnDrop(None));
        if cancels_on_drop {
            let key = TaskId::generate().to_string();
            open_call.0 = Some((self.outbound.clone(), child_of(&self.route.target, &self.subject, &key)));
            client = client.with_idempotency_key(&key);
            send.message.message_id = key;
        }
        let asking = async {
            match client.send_message(send).await? {
                Reply::Task(task) => client.with_answer(task).await.map(Reply::Task),
                direct => Ok(direct),
            }
        };
        let reply = tokio::time::timeout(limit, asking).await.map_err(|_| CallError::TimedOut(limit))?;
        open_call.0 = None;
        output(reply?)
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let (Some((outbound, child)), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        runtime.spawn(async move {
            let cancel = || outbound.cancel_child(&child, Default::default());
            if let Err(error) = cancel.retry(CANCEL_TRIES).await {
                tracing::warn!(?child, %error, "the task of a call that was given up could not be canceled");
            }
        });
    }
}
