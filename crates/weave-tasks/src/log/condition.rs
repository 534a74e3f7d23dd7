//! Approvals without which some work may not start.
//!
//! What is needed may differ from one run to the next, so these requests are in no journal. They are found in the
//! head, by the name of their work.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::{Message, TaskState, Timestamp};

use super::{Announcement, Approval, ApprovalState, Head, Retry, Write, entry::Record};
use crate::RunError;

/// Each has its requests in the head.
const MAX_WITHHELD: usize = 8;

/// An approval that some work needs before it starts.
#[derive(Clone)]
pub struct NeededApproval {
    /// Tells it from the others of the same work. One request is made for each key.
    pub key: String,
    /// What [`StoredApproval::request`](crate::StoredApproval::request) gives back.
    pub request: Arc<Value>,
    /// How long it can be decided.
    pub expires_in: Duration,
    /// Says what others are told of it.
    pub describe: DescribeRequest,
}

/// From a task and the ID of its request, makes the status message, and the body to
/// [announce](crate::Executor::announce) if there is one.
pub type DescribeRequest = Arc<dyn Fn(&Head, &str) -> (Message, Option<String>) + Send + Sync>;

/// What ties a request to its work.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Condition {
    work: String,
    key: String,
    /// Once it is decided: whether it is met, or else what became of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outcome: Option<Result<(), String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    used_by: Option<String>,
}

/// Names the work that waits.
#[derive(Debug, Clone, Copy)]
pub struct WaitingWork<'a> {
    /// What is to be done.
    pub name: &'a str,
    /// Who does it, if several may do work of one name. Each decision then serves only the first to come for it.
    pub user: Option<&'a str>,
}

/// The name of the work that the caller's `number`th message starts.
pub(crate) fn work_of_message(number: u64) -> String {
    format!("message {number}")
}

impl Head {
    /// Whether its first message waits for approval, so that its executor has not run.
    pub(crate) fn is_withheld(&self) -> bool {
        self.withheld.contains(&1)
    }

    /// Keeps the caller's `number`th message from the executor, and opens its requests.
    pub(crate) fn withhold(&mut self, number: u64, needed: &[NeededApproval]) -> Result<(), RunError> {
        if self.withheld.len() >= MAX_WITHHELD {
            return Err(RunError::TooMany("messages that wait for approval", MAX_WITHHELD));
        }
        self.withheld.push(number);
        self.open_missing(WaitingWork { name: &work_of_message(number), user: None }, needed).map(drop)
    }

    /// The requests of `work`, open or closed.
    pub(crate) fn requests_of<'a>(&'a self, work: WaitingWork<'a>) -> Vec<(&'a Approval, &'a Condition)> {
        let all =
            self.approvals.iter().filter_map(|approval| Some((approval, approval.condition.as_deref()?)));
        let (used, unused): (Vec<_>, Vec<_>) =
            all.filter(|(_, it)| it.work == work.name).partition(|(_, it)| it.used_by.is_some());
        let mut own = Vec::from_iter(used.into_iter().filter(|(_, it)| it.used_by.as_deref() == work.user));
        for (approval, condition) in unused {
            if own.iter().all(|(_, it)| it.key != condition.key) {
                own.push((approval, condition));
            }
        }
        own
    }

    /// Why `work` may never start, if that is so.
    pub(crate) fn refusal_of(&self, work: WaitingWork<'_>) -> Option<String> {
        let requests = self.requests_of(work);
        let refused = requests
            .iter()
            .find_map(|(approval, it)| Some((approval, &**it.outcome.as_ref()?.as_ref().err()?)));
        let expired = || {
            let is_over = |approval: &Approval, it: &Condition| !approval.is_open() && it.outcome.is_none();
            requests
                .iter()
                .find_map(|(approval, it)| is_over(approval, it).then_some((approval, "has expired")))
        };
        refused
            .or_else(expired)
            .map(|(approval, ending)| format!("approval request {} {ending}", approval.id))
    }

    /// Whether `work` has a request for each of `needed`.
    pub(crate) fn has_asked_for(&self, work: WaitingWork<'_>, needed: &[NeededApproval]) -> bool {
        let requests = self.requests_of(work);
        needed.iter().all(|needed| requests.iter().any(|(_, it)| it.key == needed.key))
    }

    /// The next write that `work` is due. With none, it is refused, waits for a decision, or may start.
    pub(crate) fn advancing(
        &self,
        work: WaitingWork<'_>,
        needed: &[NeededApproval],
    ) -> Result<Option<Write>, RunError> {
        if self.state.is_terminal() {
            return Err(RunError::Ended);
        }
        let (requests, is_refused) = (self.requests_of(work), self.refusal_of(work).is_some());
        let open = Vec::from_iter(requests.iter().map(|(approval, _)| approval).filter(|it| it.is_open()));
        // After one refusal, nobody should be asked for the rest.
        if let Some(over) = open.iter().find(|it| is_refused || it.expires_at <= Timestamp::now()) {
            return Ok(self.closing_approval(&over.id, ApprovalState::Expired)?);
        }
        let mut head = self.clone();
        if !is_refused && let Some(note) = head.open_missing(work, needed)? {
            let status = (head.state != TaskState::InputRequired)
                .then(|| Record::status(&head, TaskState::AuthRequired, Some(Message::clone(&note))).into());
            return Ok(Some(head.appending(status)?));
        }
        let is_unused =
            |id: &str| requests.iter().any(|(approval, it)| approval.id == id && it.used_by.is_none());
        if work.user.is_none() || !open.is_empty() || !self.approvals.iter().any(|it| is_unused(&it.id)) {
            return Ok(None);
        }
        let unused = head.approvals.iter_mut().filter(|it| is_unused(&it.id));
        for condition in unused.filter_map(|it| it.condition.as_mut()) {
            condition.used_by = work.user.map(str::to_owned);
        }
        Ok(Some(head.appending([])?))
    }

    /// Gives the status message of the first request that it opens.
    fn open_missing(
        &mut self,
        work: WaitingWork<'_>,
        needed: &[NeededApproval],
    ) -> Result<Option<Arc<Message>>, RunError> {
        let mut first = None;
        for needed in needed {
            if self.has_asked_for(work, std::slice::from_ref(needed)) {
                continue;
            }
            self.check_room_for_approval()?;
            let id = Approval::new_id(&self.id);
            let (note, body) = (needed.describe)(self, &id);
            let (name, key) = (work.name.to_owned(), needed.key.clone());
            let approval = Approval {
                announcement: body.map(|body| Announcement { body: body.into(), retry: Retry::now() }),
                condition: Some(Box::new(Condition { work: name, key, outcome: None, used_by: None })),
                ..Approval::open(id, needed.request.clone(), needed.expires_in, note)?
            };
            first.get_or_insert_with(|| approval.note.clone());
            self.approvals.push(approval);
        }
        Ok(first)
    }
}

impl std::fmt::Debug for NeededApproval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NeededApproval").field("key", &self.key).finish_non_exhaustive()
    }
}
