//! Whose the tasks at other agents are, and what they were started with.
//!
//! A peer sees one caller, us, and so would let the tasks of any of our callers reach all of them.

mod table;

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave_a2a::{Error, ErrorKind, TaskId, TaskState};
use weave_guard::{
    chain::{Behalf, Rights},
    jws,
};
use weave_id::SpiffeId;
use weave_tasks::{Limits, Origin, Records, Run, fingerprint};

pub use self::table::{RecordTable, Row, today};
use crate::{Ledger, erasure::Erasure};

/// From a record's last use.
pub const DAYS_KEPT: u32 = 30;
/// Longer than any approval request, which nobody may look at while it is open.
const DAYS_KEPT_IF_DETACHED: u32 = 400;

/// An agent's records of the tasks that it has started at others. Cheap to clone.
#[derive(Clone)]
pub struct Children {
    table: RecordTable,
    records: Arc<dyn Records>,
    own_id: SpiffeId,
    max_bytes_per_caller: Option<u64>,
}

/// What one owner has at one peer. An owner is a caller with its whole chain.
#[derive(Clone)]
pub struct OwnedChildren {
    all: Children,
    peer: SpiffeId,
    owner: String,
    caller: SpiffeId,
    /// The task of ours that asks.
    parent: Option<TaskId>,
    /// The erasures of that task's context and origin.
    erased_with: Vec<Erasure>,
}

/// What a task at another agent was started for, and with. Later operations on it are judged by this.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChildOrigin {
    pub(crate) action: String,
    pub(crate) arguments: Value,
    pub(crate) budget: Option<u32>,
    pub(crate) purse: String,
    /// What its chain allowed, which no later link may widen. Records of 0.1.0 lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rights: Option<Rights>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ChildRow {
    owner: String,
    origin: ChildOrigin,
    /// Its last use.
    #[serde(default)]
    day: i64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_ended: bool,
    /// The task of ours that started it, with which it is erased. Records of 0.1.0 lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parent: Option<TaskId>,
    /// Digests of the other erasures that remove it, since it may outlive that task's own record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    erased_with: Vec<String>,
    /// Set if it outlives that task: the caller against whose quota the record then counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    detached_for: Option<SpiffeId>,
}

impl Children {
    /// Those of the agent `own_id`.
    pub fn new(records: Arc<dyn Records>, own_id: &SpiffeId, limits: &Limits) -> Self {
        Self {
            table: RecordTable::new(records.clone(), "task", own_id),
            records,
            own_id: own_id.clone(),
            max_bytes_per_caller: limits.max_record_bytes_per_owner(),
        }
    }

    /// The children of calls that no task makes. They have an owner of their own.
    pub fn of_no_task(&self, peer: &SpiffeId) -> OwnedChildren {
        let (owner, caller) = (owner_name(None), self.own_id.clone());
        OwnedChildren {
            all: self.clone(),
            peer: peer.clone(),
            owner,
            caller,
            parent: None,
            erased_with: Vec::new(),
        }
    }

    pub(crate) fn of_task(
        &self,
        peer: &SpiffeId,
        task: &Run,
        caller: &SpiffeId,
        behalf: &Behalf,
    ) -> OwnedChildren {
        let (owner, parent) = (owner_name(Some((caller, behalf))), Some(task.task_id().clone()));
        let origin = behalf.origin().unwrap_or(caller).clone();
        let erased_with = vec![Erasure::Context(task.context_id().clone()), Erasure::Origin(origin)];
        OwnedChildren {
            all: self.clone(),
            peer: peer.clone(),
            owner,
            caller: caller.clone(),
            parent,
            erased_with,
        }
    }

    /// Removes the records that `erasure` covers, also those whose tasks have been pruned.
    pub async fn erase_all_of(&self, erasure: &Erasure) -> Result<(), Error> {
        let label = label_of(erasure);
        let goes = |row: &ChildRow| match erasure {
            Erasure::Task(task) => row.parent.as_ref() == Some(task),
            _ => row.erased_with.contains(&label),
        };
        self.table.revise_all(|row| Some(row).filter(|row| !goes(row))).await?;
        match erasure {
            Erasure::Origin(origin) => self.erase_unattributed(&[(origin.clone(), Behalf::default())]).await,
            _ => Ok(()),
        }
    }

    /// Removes all that the calls of these ended tasks have left in the records. It reads every child's record.
    ///
    /// A detached child that is still open goes on, but can be followed no longer.
    pub async fn erase(&self, tasks: &[Origin]) -> Result<(), Error> {
        let erased: HashSet<_> = tasks.iter().map(|origin| &origin.task).collect();
        let stays = |row: &ChildRow| row.parent.as_ref().is_none_or(|parent| !erased.contains(parent));
        self.table.revise_all(|row| Some(row).filter(stays)).await?;
        // A share of a budget is filed under its call's key, which may be a digest of the input.
        let ledger = Ledger::new(self.records.clone());
        for origin in tasks {
            ledger.erase_task(&origin.task).await?;
        }
        Ok(())
    }

    /// Removes the input from these owners' records that do not say which task made them, as 0.1.0 stored them.
    pub async fn erase_unattributed(&self, owners: &[(SpiffeId, Behalf)]) -> Result<(), Error> {
        let owners: HashSet<_> =
            owners.iter().map(|(caller, behalf)| owner_name(Some((caller, behalf)))).collect();
        let blank = |mut row: ChildRow| {
            if row.parent.is_none() && owners.contains(&row.owner) {
                row.origin.arguments = Value::Null;
            }
            Some(row)
        };
        self.table.revise_all(blank).await
    }
}

impl OwnedChildren {
    /// A digest that stands for the owner.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// The task of ours that asks, if one does.
    pub fn parent(&self) -> Option<&TaskId> {
        self.parent.as_ref()
    }

    /// Tells one of the peer's IDs from the same ID at another peer.
    pub fn name(&self, id: &str) -> String {
        format!("{} {id}", self.peer)
    }

    /// Whether the task is this owner's.
    pub async fn has(&self, task: &TaskId) -> Result<bool, Error> {
        Ok(self.find(task).await?.is_some())
    }

    /// What the task was started for. Another's looks exactly like none.
    pub async fn origin(&self, task: &TaskId) -> Result<ChildOrigin, Error> {
        let row = self.find(task).await?.ok_or_else(Error::task_not_found)?;
        if row.day != today() {
            self.revise(task, |row| row).await?;
        }
        Ok(row.origin)
    }

    /// Keeps the record of a child that is to outlive its parent after all.
    pub async fn detach(&self, task: &TaskId) -> Result<(), Error> {
        self.revise(task, |row| ChildRow { detached_for: Some(self.caller.clone()), ..row }).await
    }

    /// No limit on open calls covers detached ones, so their records are held to the caller's quota.
    pub(crate) async fn check_room(&self) -> Result<(), Error> {
        let Some(limit) = self.all.max_bytes_per_caller else { return Ok(()) };
        if self.all.records.record_bytes(self.caller.as_str()).await? < limit {
            return Ok(());
        }
        let problem = format!("the caller's records have passed its quota of {limit} bytes");
        Err(Error::new(ErrorKind::RateLimited, problem))
    }

    /// Records a task that a send has started or found again, and says whether it is detached.
    pub(crate) async fn claim(
        &self,
        task: &TaskId,
        origin: &ChildOrigin,
        state: Option<TaskState>,
        detaches: bool,
    ) -> Result<bool, Error> {
        let claim = |known: Option<ChildRow>| {
            let mut row = known.unwrap_or_else(|| ChildRow {
                owner: self.owner.clone(),
                origin: origin.clone(),
                day: 0,
                has_ended: false,
                parent: self.parent.clone(),
                erased_with: self.erased_with.iter().map(label_of).collect(),
                detached_for: None,
            });
            if row.owner != self.owner {
                return row;
            }
            row.day = today();
            row.detached_for = row.detached_for.or_else(|| detaches.then(|| self.caller.clone()));
            state.into_iter().fold(row, ChildRow::seen_in)
        };
        let row = self.all.table.change(&self.name(task.as_str()), claim).await?;
        if row.owner != self.owner {
            let problem = "the agent answered with a task that was started for another caller";
            return Err(Error::new(ErrorKind::InvalidAgentResponse, problem));
        }
        Ok(row.detached_for.is_some())
    }

    /// Notes the state that a recorded task was seen in.
    pub(crate) async fn note(&self, task: &TaskId, state: TaskState) -> Result<(), Error> {
        self.revise(task, |row| row.seen_in(state)).await
    }

    async fn find(&self, task: &TaskId) -> Result<Option<ChildRow>, Error> {
        let row: Option<ChildRow> = self.all.table.get(&self.name(task.as_str())).await?;
        Ok(row.filter(|row| row.owner == self.owner))
    }

    /// It makes no record, so a follower cannot bring back one that was erased.
    async fn revise(&self, task: &TaskId, revise: impl Fn(ChildRow) -> ChildRow) -> Result<(), Error> {
        let revise = |row: ChildRow| {
            Some(if row.owner == self.owner { revise(ChildRow { day: today(), ..row }) } else { row })
        };
        self.all.table.revise(&self.name(task.as_str()), revise).await
    }
}

impl ChildRow {
    /// A task that has failed may be run again, so no end is taken for the last word.
    fn seen_in(self, state: TaskState) -> Self {
        let may_go_on = state == TaskState::Failed && self.detached_for.is_some();
        Self { has_ended: state.is_terminal() && !may_go_on, ..self }
    }
}

impl Row for ChildRow {
    fn days_kept(&self) -> Option<u32> {
        Some(if self.detached_for.is_some() && !self.has_ended { DAYS_KEPT_IF_DETACHED } else { DAYS_KEPT })
    }

    fn evictable_of(&self) -> Option<&str> {
        self.has_ended.then_some(&self.owner)
    }

    fn charged_to(&self) -> Option<&str> {
        self.detached_for.as_ref().map(SpiffeId::as_str)
    }
}

fn label_of(erasure: &Erasure) -> String {
    fingerprint(&json!(erasure))
}

fn owner_name(owner: Option<(&SpiffeId, &Behalf)>) -> String {
    // A person's groups and time of sign-in differ from task to task.
    let lasting = |behalf: &Behalf| Behalf {
        user: behalf.user.as_ref().map(weave_id::User::without_claims),
        ..behalf.clone()
    };
    jws::digest(json!(owner.map(|(caller, behalf)| (caller, lasting(behalf)))).to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detached_task_is_remembered_through_a_year_of_waiting_and_through_a_failure() {
        let stored = json!({
            "owner": "o", "origin": {"action": "a", "arguments": 1, "budget": null, "purse": "p"},
            "detached_for": "spiffe://example.org/agent/alice",
        });
        let mut row: ChildRow = serde_json::from_value(stored).unwrap();
        for state in [TaskState::AuthRequired, TaskState::Failed, TaskState::Working] {
            row = row.seen_in(state);
            assert!(row.days_kept() > Some(366) && row.evictable_of().is_none(), "{state}");
        }
        assert_eq!(row.seen_in(TaskState::Completed).days_kept(), Some(DAYS_KEPT));
    }
}
