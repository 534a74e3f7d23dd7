use std::time::Duration;

use serde::{Deserialize, Serialize};
use weave_a2a::{TaskId, Timestamp};
use weave_guard::{chain::Purse, jws};

const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;
const TASK_BUDGET_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const TASK_RETENTION: Duration = Duration::from_secs(31 * 24 * 60 * 60);

/// Something with a limit on what is spent from it. The limit is not stored, so a new one applies at once.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Account {
    pub(super) key: String,
    pub(super) limit: u64,
    /// Where it is not set, each record lasts [`TASK_RETENTION`].
    until: Option<Timestamp>,
}

impl Account {
    /// The account of that name for today, by UTC.
    pub fn daily(name: impl AsRef<str>, limit_cents: u64) -> Self {
        let day = Timestamp::now().unix_millis() / DAY_MILLIS;
        Self {
            key: format!("budget/v1/day/{day}/{}", jws::digest(name.as_ref().as_bytes())),
            limit: limit_cents,
            // A day longer, for late settlements and for replicas whose clocks differ.
            until: Some(Timestamp::from_unix_millis((day + 2) * DAY_MILLIS)),
        }
    }

    /// The account of one task. It is kept for 31 days after its last change.
    pub fn task(task: &TaskId, limit_cents: u64) -> Self {
        let key = format!("budget/v1/task/{}", jws::digest(task.as_str().as_bytes()));
        Self { key, limit: limit_cents, until: None }
    }

    /// The account of one link's budget, shared by every task that the link led to.
    pub fn purse(purse: &Purse) -> Self {
        Self { key: format!("budget/v1/purse/{}", purse.name), limit: purse.cents.into(), until: None }
    }

    /// Empties the account before its records can expire, which would make it full again.
    pub(crate) fn closing_after(self, start: Timestamp) -> Self {
        let limit = if Timestamp::now() < start.after(TASK_BUDGET_LIFE) { self.limit } else { 0 };
        Self { limit, until: Some(start.after(TASK_RETENTION)), ..self }
    }

    pub(super) fn expires_at(&self) -> Timestamp {
        self.until.unwrap_or_else(|| Timestamp::now().after(TASK_RETENTION))
    }
}
