//! Counts verified connections, so that one peer cannot take all the room.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::time::Instant;
use weave_id::SpiffeId;
use weave_quota::{Allocation, Quota};

/// The last tenth of the room is for peers that hold fewer connections than this.
const FEW: usize = 8;
const TIME_BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

pub(super) struct ConnectionLimit {
    limit: usize,
    open: Quota<SpiffeId>,
    warned_at: Mutex<Option<Instant>>,
}

impl ConnectionLimit {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, open: Quota::default(), warned_at: Mutex::default() }
    }

    pub(super) fn by_peer(&self) -> HashMap<SpiffeId, usize> {
        self.open.by_holder()
    }

    pub(super) fn take(&self, peer: &SpiffeId) -> Option<Allocation<SpiffeId>> {
        let limit = self.limit.min(share_of_descriptors());
        let taken = self.open.take(peer.clone(), 1, |held| {
            let room = if held.by_holder < FEW { limit } else { limit - limit / 10 };
            if held.total < room { Ok(()) } else { Err(held.by_holder) }
        });
        taken.inspect_err(|held| self.warn(peer, *held)).ok()
    }

    fn warn(&self, peer: &SpiffeId, held: usize) {
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|at| at.elapsed() >= TIME_BETWEEN_WARNINGS) {
            *warned_at = Some(Instant::now());
            drop(warned_at);
            tracing::warn!(%peer, held, "too many connections");
        }
    }
}

/// The rest is left for newcomers' handshakes, and for the store and the audit log.
fn share_of_descriptors() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|most| (most / 4 * 3).try_into().ok()).unwrap_or(usize::MAX)
}
