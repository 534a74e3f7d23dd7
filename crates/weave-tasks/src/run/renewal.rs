//! A credential of the caller's that a task needs, and that may run out before the task does.

use std::time::Duration;

use serde_json::Value;
use weave_a2a::{Message, TaskState};

use super::{RunError, Step, Wait, activity::Awaited};
use crate::{log::Head, log::entry::Record};

impl Step {
    /// The caller's latest [renewal](crate::Caller::renewal), once there is one that lasts for `margin` more and
    /// whose credential `will_do`. Until then the task is in AUTH_REQUIRED with `request`, and a durable one may park.
    pub async fn await_renewal(
        &self,
        margin: Duration,
        will_do: impl Fn(&Value) -> bool,
        request: Message,
    ) -> Result<Value, RunError> {
        let (run, leased) = (&self.run, &self.run.0.leased);
        loop {
            let mut head = leased.watch().current().await?;
            if let Some(renewal) =
                head.renewal.as_ref().filter(|renewal| renewal.expires_at.remaining() > margin)
                && will_do(&renewal.credential)
            {
                return Ok(Value::clone(&renewal.credential));
            }
            if !head.awaits_renewal {
                let ask = |head: &Head| {
                    let status = Record::status(head, TaskState::AuthRequired, Some(request.clone()));
                    let mut write = head.appending([status.into()])?;
                    write.head.awaits_renewal = true;
                    Ok(write)
                };
                head = run.write(ask).await?;
            }
            let until = head.entry_time.after(leased.tasks.limits.input_timeout);
            self.wait_for(Wait { awaited: Awaited::Renewal, until }).await?.ok_or(RunError::InputTimeout)?;
        }
    }
}
