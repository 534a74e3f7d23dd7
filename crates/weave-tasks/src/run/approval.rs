//! Requests that someone other than the caller decides. Who may, and what the values mean, is the executor's affair.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};
use weave_a2a::{Message, TaskState, Timestamp};

use super::{Run, RunError, Wait, activity::Awaited};
use crate::{
    digest,
    log::entry::Record,
    log::{Announcement, Approval, ApprovalState, Head, Retry},
};

/// Where an approval request stands.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalStatus {
    /// Nobody has decided yet.
    Pending,
    /// The [decision](crate::Tally) that closed it.
    Decided(Value),
    /// Nobody decided in time, and now nobody can.
    Expired,
}

impl Run {
    /// Opens a request and puts the task in AUTH_REQUIRED, with the status message that `note` makes of the
    /// request's ID. The ID names that request and no other: a replay that brings another request does not fit
    /// the journal.
    pub async fn request_approval(
        &self,
        request: Value,
        expires_in: Duration,
        note: impl Fn(&str) -> Message,
    ) -> Result<String, RunError> {
        let step = self.step(&format!("approval {}", digest::short(&request)));
        if let Some(id) = step.recorded().await {
            return Ok(id);
        }
        let key = (!step.is_journaled()).then(|| digest::short(&json!([step.idempotency_key(), request])));
        if let Some(key) = &key {
            // A step that runs again has made this request before. In a store of format 1 the ID ends with the key.
            let is_same = |known: &&Approval| known.key.as_ref().unwrap_or(&known.id).ends_with(key);
            if let Some(known) = self.0.leased.watch().current().await?.approvals.iter().find(is_same) {
                return Ok(known.id.clone());
            }
        }
        let id = Approval::new_id(self.task_id());
        let approval =
            Approval { key, ..Approval::open(id.clone(), Arc::new(request), expires_in, note(&id))? };
        let status = |head: &Head| {
            let note = Some(Message::clone(&approval.note));
            let status = Record::status(head, TaskState::AuthRequired, note).within_depth_limit()?;
            head.check_room_for_approval()?;
            Ok(Vec::from_iter((head.state != TaskState::InputRequired).then_some(status)))
        };
        step.record_with(id, status, |head| head.approvals.push(approval.clone())).await
    }

    /// Stores `body` with a request, for [`Executor::announce`](crate::Executor::announce) to deliver while the
    /// request is open. It is a step even with no body, so that having one or not leaves the journal valid.
    pub async fn announce(&self, id: &str, body: Option<String>) -> Result<(), RunError> {
        let step = self.step(&format!("announce {id}"));
        if step.recorded::<IgnoredAny>().await.is_some() {
            return Ok(());
        }
        let Some(body) = body else { return step.record(()).await };
        let announcement = Announcement { body: body.into(), retry: Retry::now() };
        step.record_with((), |_| Ok(Vec::new()), |head| head.set_announcement(id, Some(&announcement))).await
    }

    /// Waits until the request is decided or expires, or for `patience` if that is shorter. With no patience
    /// at all, it says where the request stands now.
    pub async fn await_approval(&self, id: &str, patience: Duration) -> Result<ApprovalStatus, RunError> {
        let start = self.step("wait for approval");
        let until: Timestamp = match start.recorded().await {
            Some(until) => until,
            None => start.record(Timestamp::now().after(patience)).await?,
        };
        let end = start.then("end");
        if let Some(status) = end.recorded().await {
            return Ok(status);
        }
        let leased = &self.0.leased;
        let expires_at =
            leased.watch().current().await?.approval(id).ok_or(RunError::UnknownApproval)?.expires_at;
        let wait = Wait { awaited: Awaited::Decision(vec![id.to_owned()]), until: until.min(expires_at) };
        let met = end.wait_for(wait).await?;
        self.wake().await;
        let head = match met {
            None if until < expires_at => return end.record(ApprovalStatus::Pending).await,
            // A decision that gets in ahead of this write stands.
            None => leased.write(|head| Ok(head.closing_approval(id, ApprovalState::Expired)?)).await?,
            Some(head) => head,
        };
        end.record(match head.approval(id).map(|approval| &approval.standing) {
            Some(ApprovalState::Decided(decision)) => ApprovalStatus::Decided(Value::clone(decision)),
            _ => ApprovalStatus::Expired,
        })
        .await
    }
}

impl std::fmt::Debug for ApprovalStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Pending => "Pending",
            Self::Decided(_) => "Decided(..)",
            Self::Expired => "Expired",
        })
    }
}
