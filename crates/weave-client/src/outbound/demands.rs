//! The outbound guard's part when policy demands approval of a task's send.

use std::time::Duration;

use serde_json::json;
use weave_a2a::{Call, Client, Error, ErrorKind, SendMessage, TaskId};
use weave_authz::{Demand, Permit};
use weave_guard::{LiveDecision, Subject, arguments_of};
use weave_tasks::{WaitingWork, fingerprint};

use super::guard::OutboundGuard;
use crate::{WithheldCall, approvals::beyond_arguments};

/// A send as its approvers see it.
pub(super) fn withheld(
    live: &LiveDecision,
    permit: &Permit,
    demands: Vec<Demand>,
    subject: &Subject,
    SendMessage { message, metadata, .. }: &SendMessage,
) -> WithheldCall {
    let arguments = if message.task_id.is_some() { arguments_of(message) } else { subject.arguments.clone() };
    let mut shown = json!({"arguments": arguments});
    for (name, value) in beyond_arguments(&arguments, message, metadata).unwrap_or_default() {
        shown[name] = value;
    }
    if let Some(task) = &message.task_id {
        shown["taskId"] = json!(task);
    }
    WithheldCall::new(live.input(), shown, demands, permit)
}

impl OutboundGuard {
    /// Waits in place, for a send that no journal knows. Its requests are found by what it says, so a send that is made
    /// again after a timeout or a restart finds them. A decision serves one send.
    pub(super) async fn await_approval(
        &self,
        call: &Call<()>,
        send: &WithheldCall,
        own_key: &TaskId,
    ) -> Result<(), Error> {
        let Some(parent) = self.options.parent_task.as_ref().filter(|_| !self.options.waits_by_itself) else {
            return Err(send.clone().into_error());
        };
        // Any other agent would act on a repeat.
        let knows_keys =
            self.outbound.is_built_on_weave(&self.route.target, &Client::new(self.remote.clone())).await?;
        let user = call.idempotency_key.as_deref().filter(|_| knows_keys).unwrap_or(own_key.as_str());
        let work = WaitingWork { name: &fingerprint(send.action()), user: Some(user) };
        let step = parent.unjournaled_step().await;
        let unasked =
            |error| Error::new(ErrorKind::Unreachable, "the wait for approval broke off").with_source(error);
        let give_up = self.options.give_up.clone().unwrap_or_default();
        let decided =
            give_up.run_until_cancelled(parent.await_demands(&step, work, send, Duration::MAX)).await;
        decided.ok_or_else(|| send.clone().into_error())?.map_err(unasked)?.map(drop)
    }
}
