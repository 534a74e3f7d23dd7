use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use weave_a2a::{Error, ErrorKind};

use crate::Limits;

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
            max_per_owner: limits.max_running_per_owner,
            taken: Arc::default(),
        }
    }

    pub(super) fn take(&self, owner: &Arc<str>) -> Result<Slot, Error> {
        let slot = self.take_within(owner, self.max_per_owner);
        slot.ok_or_else(|| Error::new(ErrorKind::Unavailable, "too many tasks are running; try again"))
    }

    /// For work that was accepted earlier. One owner's backlog must not block the queue of what is due.
    pub(super) fn take_spare(&self, owner: &Arc<str>) -> Option<Slot> {
        self.take_within(owner, usize::MAX)
    }

    fn take_within(&self, owner: &Arc<str>, share: usize) -> Option<Slot> {
        let mut taken = self.taken.lock();
        if taken.total >= self.max_total || *taken.by_owner.get(owner).unwrap_or(&0) >= share {
            return None;
        }
        taken.total += 1;
        *taken.by_owner.entry(owner.clone()).or_default() += 1;
        Some(Slot { owner: owner.clone(), taken: self.taken.clone() })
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
