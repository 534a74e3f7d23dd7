use std::{sync::Arc, time::Duration};

use weave_a2a::{Error, ErrorKind};
use weave_quota::{Allocation, Quota};

use crate::Limits;

/// Nobody can know when a running task will end.
const CROWDED_WAIT: Duration = Duration::from_secs(1);
const DEFAULT_MAX_PER_OWNER: usize = 12_500;

/// Counts running tasks, so that one owner cannot take all the room.
pub(super) struct Slots {
    max_total: usize,
    max_per_owner: usize,
    running: Quota<Arc<str>>,
}

pub(super) type Slot = Allocation<Arc<str>>;

impl Slots {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            max_total: limits.max_running,
            max_per_owner: (limits.max_running_per_owner)
                .unwrap_or(DEFAULT_MAX_PER_OWNER.min(limits.max_running - limits.max_running / 4)),
            running: Quota::default(),
        }
    }

    pub(super) fn taken(&self) -> usize {
        self.running.total()
    }

    pub(super) fn take(&self, owner: &Arc<str>) -> Result<Slot, Error> {
        self.take_within(owner, self.max_per_owner)
    }

    /// For work that was accepted earlier. One owner's backlog must not block the queue of what is due.
    pub(super) fn take_spare(&self, owner: &Arc<str>) -> Option<Slot> {
        self.take_within(owner, usize::MAX).ok()
    }

    fn take_within(&self, owner: &Arc<str>, share: usize) -> Result<Slot, Error> {
        self.running.take(owner.clone(), 1, |running| {
            if running.by_holder >= share {
                let problem = format!("too many running tasks: this caller may have {share}");
                return Err(Error::new(ErrorKind::RateLimited, problem).with_retry_after(CROWDED_WAIT));
            }
            if running.total >= self.max_total {
                return Err(Error::new(ErrorKind::Unavailable, "too many tasks are running; try again"));
            }
            Ok(())
        })
    }
}
