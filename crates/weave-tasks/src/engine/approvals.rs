//! The approver's side of approvals. These are the only reads that name no owner.

use std::sync::Arc;

use serde_json::Value;
use weave_a2a::{Error, ErrorKind, TaskId, TaskState, Timestamp};

use super::Engine;
use crate::{
    Executor, StoreError,
    log::entry::{Entry, Record},
    log::{Approval, ApprovalState, Head, Write},
};

/// A request that can still be decided.
#[derive(Clone)]
#[non_exhaustive]
pub struct OpenApproval {
    /// Its ID.
    pub id: String,
    /// The task that waits for it.
    pub task: TaskId,
    /// Whose task that is.
    pub owner: Arc<str>,
    /// The [`Caller::action`](crate::Caller::action) that the task was started under.
    pub action: Arc<str>,
    /// What was given to [`Run::request_approval`](crate::Run::request_approval).
    pub request: Arc<Value>,
    /// When it can be decided no more.
    pub expires_at: Timestamp,
}

impl<E: Executor> Engine<E> {
    /// The open requests of up to `limit` tasks from `from` on, and the task to go on from if more follow.
    pub async fn open_approvals(
        &self,
        from: &TaskId,
        limit: usize,
    ) -> Result<(Vec<OpenApproval>, Option<TaskId>), Error> {
        let heads = self.0.tasks.log.awaiting_approval(from, limit + 1).await?;
        Ok((
            heads.iter().take(limit).flat_map(Head::open_approvals).collect(),
            heads.get(limit).map(|head| head.id.clone()),
        ))
    }

    /// One request. One that is unknown, decided or expired is not found.
    pub async fn open_approval(&self, id: &str) -> Result<OpenApproval, Error> {
        let task =
            id.split('.').next().filter(|task| !task.contains(char::is_control)).ok_or_else(not_open)?;
        let (open, _) = self.open_approvals(&task.into(), 1).await?;
        open.into_iter().find(|approval| approval.id == id).ok_or_else(not_open)
    }

    /// Closes a request with `decision` and wakes its task. Of several at once, one succeeds.
    pub async fn decide(&self, approval: &OpenApproval, decision: Value) -> Result<(), Error> {
        let (engine, approval) = (self.clone(), approval.clone());
        let decided = ApprovalState::Decided(Arc::new(decision));
        self.to_completion(async move {
            loop {
                let head = engine.0.tasks.head(&approval.owner, &approval.task).await?;
                let write = head.closing_approval(&approval.id, decided.clone())?;
                let write = write.filter(|_| Timestamp::now() < approval.expires_at).ok_or_else(not_open)?;
                if engine.commit(write).await?.is_some() {
                    return Ok(());
                }
            }
        })
        .await
    }
}

impl Head {
    /// The decision of each request that is closed, or `None` if it expired. A task that has ended has none.
    pub fn closed_approvals(&self) -> impl Iterator<Item = Option<&Value>> {
        self.approvals.iter().filter_map(|approval| match &approval.standing {
            ApprovalState::Open(_) => None,
            ApprovalState::Decided(decision) => Some(Some(&**decision)),
            ApprovalState::Expired => Some(None),
        })
    }

    pub(crate) fn approval(&self, id: &str) -> Option<&Approval> {
        self.approvals.iter().find(|approval| approval.id == id)
    }

    /// The write that closes a request, if it is open.
    pub(crate) fn closing_approval(
        &self,
        id: &str,
        standing: ApprovalState,
    ) -> Result<Option<Write>, StoreError> {
        let mut closed = self.clone();
        match closed.approvals.iter_mut().find(|approval| approval.id == id) {
            Some(approval) if matches!(approval.standing, ApprovalState::Open(_)) => {
                approval.standing = standing.clone()
            }
            _ => return Ok(None),
        }
        closed.parked_until = None;
        let goes_on =
            closed.state == TaskState::AuthRequired && !closed.awaits_approval() && !closed.awaits_renewal;
        let status = goes_on.then(|| Record::status(self, TaskState::Working, None));
        let records = [Record::Approval { id: id.to_owned(), standing }].into_iter().chain(status);
        closed.appending(records.map(Entry::from)).map(Some)
    }

    /// Its requests that can still be decided.
    pub fn open_approvals(&self) -> impl Iterator<Item = OpenApproval> {
        self.approvals.iter().filter_map(|approval| match &approval.standing {
            ApprovalState::Open(request) if Timestamp::now() < approval.expires_at => Some(OpenApproval {
                id: approval.id.clone(),
                task: self.id.clone(),
                owner: self.owner.clone(),
                action: self.action.clone(),
                request: request.clone(),
                expires_at: approval.expires_at,
            }),
            _ => None,
        })
    }
}

impl std::fmt::Debug for OpenApproval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OpenApproval").field("id", &self.id).finish_non_exhaustive()
    }
}

fn not_open() -> Error {
    Error::new(ErrorKind::TaskNotFound, "no open approval request has that ID; it may be decided or expired")
}
