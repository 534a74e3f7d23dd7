//! How long a call may take, and how much of that is left.

use std::time::Duration;

use weave_a2a::{TaskStatus, Timestamp};
use weave_guard::chain::awaits_renewal;
use weave_tasks::{Waits, awaits_person};

use crate::approvals::MAX_LIFETIME;

#[derive(Debug, Clone, Copy)]
pub(super) struct Limit {
    pub(super) duration: Duration,
    /// Whether the time that the child waits for a person is counted too.
    pub(super) counts_waits: bool,
}

/// One call's time.
pub(super) struct Clock {
    pub(super) limit: Limit,
    pub(super) began: Timestamp,
    pub(super) waits: Waits,
}

impl Limit {
    /// When a call ends at the latest, however long its child waits.
    pub(super) fn latest_end(self, began: Timestamp) -> Timestamp {
        began.after(self.duration).after(if self.counts_waits { Duration::ZERO } else { MAX_LIFETIME })
    }
}

impl Clock {
    /// When the time is up, unless a wait begins or ends first.
    pub(super) fn deadline(&self) -> Timestamp {
        let latest = self.limit.latest_end(self.began);
        match self.waits.since {
            Some(_) => latest,
            None => latest.min(self.began.after(self.limit.duration).after(self.waits.total)),
        }
    }

    /// For how long the child has been waiting, or else for how long it has worked.
    pub(super) fn age(&self) -> Duration {
        self.waits.since.map_or_else(|| elapsed(self.began).saturating_sub(self.waits.total), elapsed)
    }

    /// Takes in the child's status, and says whether a wait has begun or ended.
    pub(super) fn observe(&mut self, status: &TaskStatus) -> bool {
        let now = Timestamp::now();
        match (self.waits.since, awaits_person(status)) {
            // A renewal interrupts work and waiting alike, and takes no person.
            _ if awaits_renewal(status) => return false,
            // The wait may have begun long before we looked.
            (None, true) => self.waits.since = Some(status.timestamp.unwrap_or(now).max(self.began).min(now)),
            (Some(since), false) => {
                self.waits = Waits { total: self.waits.total + elapsed(since), ..Waits::default() }
            }
            _ => return false,
        }
        true
    }
}

fn elapsed(since: Timestamp) -> Duration {
    Duration::from_millis((Timestamp::now().unix_millis() - since.unix_millis()).try_into().unwrap_or(0))
}
