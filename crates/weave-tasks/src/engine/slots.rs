use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use weave_a2a::{Error, ErrorKind};

use crate::Limits;

/// Nobody can know when a running task will end.
const CROWDED_WAIT: Duration = Duration::from_secs(1);
const DEFAULT_MAX_PER_OWNER: usize = 12_500;

/// Counts running tasks, so that one owner cannot take all the room.
pub(super) struct Slots {
    max_total: usize,
    max_per_owner: usize,
    taken: Arc<Mutex<Taken>>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_owner: HashMap<Arc<str>, usize>,
}

pub(super) struct Slot {
    owner: Arc<str>,
    taken: Arc<Mutex<Taken>>,
}

impl Slots {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            max_total: limits.max_running,
            max_per_owner: (limits.max_running_per_owner)
                .unwrap_or(DEFAULT_MAX_PER_OWNER.min(limits.max_running - limits.max_running / 4)),
            taken: Arc::default(),
        }
    }

    pub(super) fn taken(&self) -> usize {
        self.taken.lock().total
    }

    pub(super) fn take(&self, owner: &Arc<str>) -> Result<Slot, Error> {
        self.take_within(owner, self.max_per_owner)
    }

    /// For work that was accepted earlier. One owner's backlog must not block the queue of what is due.
    pub(super) fn take_spare(&self, owner: &Arc<str>) -> Option<Slot> {
        self.take_within(owner, usize::MAX).ok()
    }

    fn take_within(&self, owner: &Arc<str>, share: usize) -> Result<Slot, Error> {
        let mut taken = self.taken.lock();
        if *taken.by_owner.get(owner).unwrap_or(&0) >= share {
            let problem = format!("too many running tasks: this caller may have {share}");
            return Err(Error::new(ErrorKind::RateLimited, problem).with_retry_after(CROWDED_WAIT));
        }
        if taken.total >= self.max_total {
            return Err(Error::new(ErrorKind::Unavailable, "too many tasks are running; try again"));
        }
        taken.total += 1;
        *taken.by_owner.entry(owner.clone()).or_default() += 1;
        Ok(Slot { owner: owner.clone(), taken: self.taken.clone() })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut taken = self.taken.lock();
        taken.total -= 1;
        match taken.by_owner.get_mut(&self.owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(taken.by_owner.remove(&self.owner)),
        }
    }
}
