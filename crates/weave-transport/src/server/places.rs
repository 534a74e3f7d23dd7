//! Counts verified connections, so that one peer cannot take all the room.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::time::Instant;
use weave_id::SpiffeId;

/// The last tenth of the room is for peers that hold fewer connections than this.
const FEW: usize = 8;
const QUIET: Duration = Duration::from_secs(10);

pub(super) struct Places {
    limit: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_peer: HashMap<SpiffeId, usize>,
    warned_at: Option<Instant>,
}

pub(super) struct Place<'a> {
    places: &'a Places,
    peer: SpiffeId,
}

impl Places {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, taken: Mutex::default() }
    }

    pub(super) fn by_peer(&self) -> HashMap<SpiffeId, usize> {
        self.taken.lock().by_peer.clone()
    }

    pub(super) fn take(&self, peer: &SpiffeId) -> Option<Place<'_>> {
        let limit = self.limit.min(share_of_descriptors());
        let mut taken = self.taken.lock();
        let held = taken.by_peer.get(peer).copied().unwrap_or_default();
        let room = if held < FEW { limit } else { limit - limit / 10 };
        if taken.total < room {
            taken.total += 1;
            taken.by_peer.insert(peer.clone(), held + 1);
            return Some(Place { places: self, peer: peer.clone() });
        }
        if taken.warned_at.is_none_or(|at| at.elapsed() >= QUIET) {
            taken.warned_at = Some(Instant::now());
            drop(taken);
            tracing::warn!(%peer, held, "too many connections");
        }
        None
    }
}

/// The rest is left for newcomers' handshakes, and for the store and the audit log.
fn share_of_descriptors() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|most| (most / 4 * 3).try_into().ok()).unwrap_or(usize::MAX)
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut taken = self.places.taken.lock();
        taken.total -= 1;
        match taken.by_peer.get_mut(&self.peer) {
            Some(held) if *held > 1 => *held -= 1,
            _ => drop(taken.by_peer.remove(&self.peer)),
        }
    }
}
