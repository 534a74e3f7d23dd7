//! Where each agent's replicas were last said to be, and which to dial next.

use std::{sync::Arc, time::Duration};

use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;
use tokio::time::Instant;
use weave_id::SpiffeId;
use weave_transport::Address;

use crate::Liveness;

const MAX_AGENTS: u64 = 4096;
const MAX_REPLICAS: usize = 256;
/// How long a replica that could not be had comes after all others.
const AVOIDED_FOR: Duration = Duration::from_secs(15);

pub(super) struct AddressBook(Cache<SpiffeId, Arc<Mutex<Replicas>>>);

#[derive(Default)]
struct Replicas {
    all: Vec<Replica>,
    /// `None` for what an earlier process learnt.
    learnt_at: Option<Instant>,
}

struct Replica {
    address: Address,
    health: Liveness,
    failed_at: Option<Instant>,
}

/// The replica to dial, and how far to rely on it.
pub(super) struct Pick {
    pub(super) address: Address,
    pub(super) learnt_at: Option<Instant>,
    /// Even the best has just failed, so the agent may have moved.
    pub(super) has_failed: bool,
}

impl AddressBook {
    pub(super) fn new() -> Self {
        Self(Cache::builder().max_capacity(MAX_AGENTS).eviction_policy(EvictionPolicy::lru()).build())
    }

    pub(super) fn learn(&self, id: &SpiffeId, listed: &[(String, Liveness)], at: Option<Instant>) {
        let replicas = self.0.get_with_by_ref(id, Arc::default);
        let mut replicas = replicas.lock();
        let replica = |(address, health): &(String, Liveness)| {
            let address: Address = address.parse().ok()?;
            let before = replicas.all.iter().find(|replica| replica.address == address);
            Some(Replica {
                failed_at: before.and_then(|replica| replica.failed_at),
                address,
                health: *health,
            })
        };
        let all = listed.iter().take(MAX_REPLICAS).filter_map(replica).collect();
        *replicas = Replicas { all, learnt_at: at };
    }

    /// At random among the best. Taking turns would fall in step with callers that make requests in pairs.
    pub(super) fn pick(&self, id: &SpiffeId) -> Option<Pick> {
        let replicas = self.0.get(id)?;
        let replicas = replicas.lock();
        let failure = |replica: &Replica| replica.failed_at.filter(|at| at.elapsed() < AVOIDED_FOR);
        let best = (replicas.all.iter())
            .min_by_key(|replica| (failure(replica), replica.health, fastrand::u32(..)))?;
        let has_failed = failure(best).is_some();
        Some(Pick { address: best.address.clone(), learnt_at: replicas.learnt_at, has_failed })
    }

    /// Whether the address is one of those listed.
    pub(super) fn avoid(&self, id: &SpiffeId, address: &Address) -> bool {
        let Some(replicas) = self.0.get(id) else { return false };
        let mut is_listed = false;
        for replica in replicas.lock().all.iter_mut().filter(|replica| replica.address == *address) {
            replica.failed_at = Some(Instant::now());
            is_listed = true;
        }
        is_listed
    }
}
