//! The approver's side of approvals. These are the only reads that name no owner.

use std::sync::Arc;

use serde_json::Value;
use weave_a2a::{Error, ErrorKind, TaskId, TaskState, Timestamp};

use super::Engine;
use crate::{
    ApprovalStatus, Executor, StoreError,
    log::entry::{Asked, Entry, Record},
    log::{Approval, ApprovalState, Head, Write},
};

/// An approval request, as its task has stored it.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoredApproval {
    /// Its ID.
    pub id: String,
    /// The task that made it.
    pub task: Head,
    /// What was given to [`Run::request_approval`](crate::Run::request_approval).
    pub request: Arc<Value>,
    /// When that was. Release 0.1.0 did not store it.
    pub asked_at: Option<Timestamp>,
    /// When it can be decided no more.
    pub expires_at: Timestamp,
    /// Until it is closed: the [votes](Tally::Open) so far, in the order in which they came.
    pub votes: Vec<Arc<Value>>,
    /// Where it stands.
    pub status: ApprovalStatus,
}

/// What one more vote makes of a request.
pub enum Tally {
    /// It stays open, and this is added to its votes. The executor must bound their number.
    Open(Value),
    /// It is closed with this decision, which lets its work start, and its task wakes.
    Approved(Value),
    /// The same with a decision that does not. The text says what became of the request, as `was rejected` does.
    Refused(Value, String),
}

impl<E: Executor> Engine<E> {
    /// The open requests of up to `limit` tasks from `from` on, and the task to go on from if more follow.
    pub async fn open_approvals(
        &self,
        from: &TaskId,
        limit: usize,
    ) -> Result<(Vec<StoredApproval>, Option<TaskId>), Error> {
        let heads = self.0.tasks.log.awaiting_approval(from, limit + 1).await?;
        Ok((
            heads.iter().take(limit).flat_map(Head::open_approvals).collect(),
            heads.get(limit).map(|head| head.id.clone()),
        ))
    }

    /// One request, open or closed. One that was still open when its task ended is gone.
    pub async fn approval(&self, id: &str) -> Result<Option<StoredApproval>, Error> {
        let Some(task) = id.split('.').next().filter(|task| !task.contains(char::is_control)) else {
            return Ok(None);
        };
        let Some(head) = self.head_of_asker(&task.into()).await? else { return Ok(None) };
        if let Some(unclosed) = head.approval(id).and_then(|approval| head.unclosed(approval)) {
            return Ok(Some(unclosed));
        }
        let Some(&(_, place)) = head.closings.iter().find(|(closed, _)| closed == id) else {
            return Ok(None);
        };
        let read = self.0.tasks.log.read(&head.owner, &head.id, place, 1).await?;
        let Some(entry) = read.and_then(|mut entries| entries.pop()) else { return Ok(None) };
        let Record::Approval { id, standing, asked: Some(asked) } = Entry::decode(&entry)?.record else {
            return Ok(None);
        };
        let status = match standing {
            ApprovalState::Decided(decision) => ApprovalStatus::Decided(Arc::unwrap_or_clone(decision)),
            _ => ApprovalStatus::Expired,
        };
        let Asked { request, at: asked_at, expires_at } = asked;
        Ok(Some(StoredApproval { id, task: head, request, asked_at, expires_at, votes: Vec::new(), status }))
    }

    /// Adds a vote to a request, and gives the second value of `count`, or `None` if the request is not open.
    ///
    /// `count` is shown the votes so far, and gives no tally to leave them as they are. If another write gets in first
    /// it is asked again, so no vote is lost.
    pub async fn vote<T: Send + 'static>(
        &self,
        approval: &StoredApproval,
        count: impl Fn(&[Arc<Value>]) -> Result<(Option<Tally>, T), Error> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let (engine, id, seen) = (self.clone(), approval.id.clone(), approval.task.clone());
        self.to_completion(async move {
            loop {
                let Some(head) = engine.0.tasks.log.head(&seen.owner, &seen.id).await? else {
                    return Ok(None);
                };
                let Some(open) = head.open_approvals().find(|open| open.id == id) else { return Ok(None) };
                let (tally, told) = count(&open.votes)?;
                let write = match tally {
                    None => return Ok(Some(told)),
                    Some(Tally::Open(vote)) => Some(head.adding_vote(&id, vote)?),
                    Some(Tally::Approved(decision)) => head.deciding(&id, decision, Ok(()))?,
                    Some(Tally::Refused(decision, ending)) => head.deciding(&id, decision, Err(ending))?,
                };
                let Some(write) = write else { return Ok(None) };
                if engine.commit(write).await?.is_some() {
                    return Ok(Some(told));
                }
            }
        })
        .await
    }

    /// A store that cannot scan finds only the tasks that still wait.
    async fn head_of_asker(&self, task: &TaskId) -> Result<Option<Head>, Error> {
        match self.find(task).await {
            Err(error) if error.kind() == ErrorKind::TaskNotFound => Ok(None),
            Err(error) if error.kind() == ErrorKind::UnsupportedOperation => {
                Ok(self.0.tasks.log.awaiting_approval(task, 1).await?.pop().filter(|head| head.id == *task))
            }
            found => found.map(Some),
        }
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

    /// Its requests that can still be decided.
    pub fn open_approvals(&self) -> impl Iterator<Item = StoredApproval> {
        let unclosed = self.approvals.iter().filter_map(|approval| self.unclosed(approval));
        unclosed.filter(|approval| approval.status == ApprovalStatus::Pending)
    }

    fn deciding(
        &self,
        id: &str,
        decision: Value,
        outcome: Result<(), String>,
    ) -> Result<Option<Write>, StoreError> {
        let mut head = self.clone();
        let request = head.approvals.iter_mut().find(|approval| approval.id == id);
        if let Some(condition) = request.and_then(|request| request.condition.as_mut()) {
            condition.outcome = Some(outcome);
        }
        let Some(mut write) = head.closing_approval(id, ApprovalState::Decided(Arc::new(decision)))? else {
            return Ok(None);
        };
        // The status names one request, and that may be the one which has just ended.
        let next =
            write.head.open_approval().filter(|next| next.condition.is_some()).map(|next| next.note.clone());
        if let Some(note) = next.filter(|_| write.head.state == TaskState::AuthRequired) {
            let status =
                Record::status(&write.head, TaskState::AuthRequired, Some(Arc::unwrap_or_clone(note)));
            write.append(&mut status.into())?;
        }
        Ok(Some(write))
    }

    /// The task does not wake for it.
    fn adding_vote(&self, id: &str, vote: Value) -> Result<Write, StoreError> {
        let mut write = self.appending([])?;
        if let Some(approval) = write.head.approvals.iter_mut().find(|approval| approval.id == id) {
            approval.votes.push(Arc::new(vote));
        }
        Ok(write)
    }

    /// A request that no write has closed, though its time may be up.
    fn unclosed(&self, approval: &Approval) -> Option<StoredApproval> {
        let ApprovalState::Open(request) = &approval.standing else { return None };
        let is_open = Timestamp::now() < approval.expires_at;
        Some(StoredApproval {
            id: approval.id.clone(),
            task: self.clone(),
            request: request.clone(),
            asked_at: approval.asked_at,
            expires_at: approval.expires_at,
            votes: approval.votes.clone(),
            status: if is_open { ApprovalStatus::Pending } else { ApprovalStatus::Expired },
        })
    }
}

impl std::fmt::Debug for StoredApproval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoredApproval").field("id", &self.id).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Open(_) => "Open(..)",
            Self::Approved(_) => "Approved(..)",
            Self::Refused(..) => "Refused(..)",
        })
    }
}
