//! A server's sessions: one for each caller and origin, so that none meets what another has left there.

use std::{
    collections::HashMap,
    sync::{Arc, Once, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};
use weave_agent::Requester;

use super::session::Session;
use crate::{AiError, AiErrorKind};

const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const SHORTEST_SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// A session, or the place for one. It is in use while anybody but the table holds it.
pub(super) type Lease = Arc<OnceCell<Session>>;

pub(super) struct Sessions {
    pub(super) limit: usize,
    pub(super) idle_timeout: Duration,
    pub(super) is_shared: bool,
    table: Arc<Mutex<Table>>,
    sweeping: Once,
}

#[derive(Default)]
struct Table {
    places: HashMap<Key, Place>,
    /// What everybody uses of an HTTP server that gives no session ID.
    common: Option<Lease>,
}

#[derive(Default, Clone, PartialEq, Eq, Hash)]
struct Key {
    /// The caller, and any person. A caller can name as many origins as it likes, so shares are counted by this.
    owner: String,
    origin: String,
}

struct Place {
    lease: Lease,
    used_at: Instant,
}

impl Sessions {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            idle_timeout: IDLE_TIMEOUT,
            is_shared: false,
            table: Arc::default(),
            sweeping: Once::new(),
        }
    }

    pub(super) fn existing(&self, requester: &Requester) -> Option<Lease> {
        self.table.lock().find(|| self.key(Some(requester)))
    }

    pub(super) fn lease(&self, server: &str, requester: Option<&Requester>) -> Result<Lease, AiError> {
        let mut table = self.table.lock();
        if let Some(lease) = table.find(|| self.key(requester)) {
            return Ok(lease);
        }
        table
            .places
            .retain(|_, place| is_usable(&place.lease) && (place.lease.initialized() || !place.is_idle()));
        let key = self.key(requester);
        if !table.make_room(&key.owner, self.limit) {
            let problem =
                format!("the tool server `{server}` has no session free for this caller; try again");
            return Err(AiError::new(AiErrorKind::RateLimited, problem));
        }
        let lease = Lease::default();
        table.places.insert(key, Place { lease: lease.clone(), used_at: Instant::now() });
        self.sweeping.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(&self.table), self.idle_timeout))));
        Ok(lease)
    }

    /// Has everybody use this one from now on, but for those whom the server has given a session.
    pub(super) fn share(&self, lease: &Lease) {
        let mut table = self.table.lock();
        table.places.retain(|_, place| place.lease.get().is_some_and(|session| !session.is_sessionless()));
        table.common = Some(lease.clone());
    }

    fn key(&self, requester: Option<&Requester>) -> Key {
        let Some(requester) = requester.filter(|_| !self.is_shared) else { return Key::default() };
        let origin = requester.task().and_then(|task| task.delegation.behalf.origin());
        Key { owner: requester.owner().into(), origin: origin.map(ToString::to_string).unwrap_or_default() }
    }
}

impl Table {
    fn find(&mut self, key: impl FnOnce() -> Key) -> Option<Lease> {
        let place = if self.places.is_empty() { None } else { self.places.get_mut(&key()) };
        if let Some(place) = place.filter(|place| is_usable(&place.lease)) {
            place.used_at = Instant::now();
            return Some(place.lease.clone());
        }
        self.common.take_if(|common| !is_usable(common));
        self.common.clone()
    }

    /// An owner has at most a quarter. At a limit an idle session ends: the oldest of the owner that has most.
    fn make_room(&mut self, owner: &str, limit: usize) -> bool {
        let mut counts = HashMap::<&str, usize>::new();
        self.places.keys().for_each(|key| *counts.entry(&key.owner).or_default() += 1);
        let has_its_share = counts.get(owner).is_some_and(|count| *count >= limit.div_ceil(4));
        if !has_its_share && self.places.len() < limit {
            return true;
        }
        let idle = self
            .places
            .iter()
            .filter(|(key, place)| place.is_idle() && (!has_its_share || key.owner == owner));
        let chosen =
            idle.max_by_key(|(key, place)| (counts.get(&*key.owner), std::cmp::Reverse(place.used_at)));
        chosen.map(|(key, _)| key.clone()).is_some_and(|key| self.places.remove(&key).is_some())
    }
}

impl Place {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.lease) == 1
    }
}

fn is_usable(lease: &Lease) -> bool {
    !lease.get().is_some_and(Session::is_closed)
}

async fn sweep(table: Weak<Mutex<Table>>, idle_timeout: Duration) {
    loop {
        tokio::time::sleep((idle_timeout / 8).max(SHORTEST_SWEEP_INTERVAL)).await;
        let Some(table) = table.upgrade() else { return };
        table.lock().places.retain(|_, place| {
            if !place.is_idle() {
                place.used_at = Instant::now();
            }
            place.used_at.elapsed() <= idle_timeout
        });
    }
}
