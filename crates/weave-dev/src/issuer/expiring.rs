//! Values that are kept for a while, each under a secret.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

/// Beyond this, the oldest value goes.
const CAPACITY: usize = 1024;

pub(super) struct Expiring<T> {
    lifetime: Duration,
    /// Oldest first.
    entries: Mutex<VecDeque<Entry<T>>>,
}

struct Entry<T> {
    secret: String,
    made: Instant,
    value: T,
}

impl<T> Expiring<T> {
    pub(super) fn new(lifetime: Duration) -> Self {
        Self { lifetime, entries: Mutex::default() }
    }

    pub(super) fn insert(&self, secret: &str, value: T) {
        let mut entries = self.live();
        if entries.len() == CAPACITY {
            entries.pop_front();
        }
        entries.push_back(Entry { secret: secret.to_owned(), made: Instant::now(), value });
    }

    pub(super) fn take(&self, secret: &str) -> Option<T> {
        let mut entries = self.live();
        let place = entries.iter().position(|entry| entry.secret == secret)?;
        entries.remove(place).map(|entry| entry.value)
    }

    /// The first value that `wanted` picks, given its secret too.
    pub(super) fn find(&self, wanted: impl Fn(&str, &T) -> bool) -> Option<MappedMutexGuard<'_, T>> {
        MutexGuard::try_map(self.live(), |entries| {
            entries.iter_mut().find(|entry| wanted(&entry.secret, &entry.value)).map(|entry| &mut entry.value)
        })
        .ok()
    }

    fn live(&self) -> MutexGuard<'_, VecDeque<Entry<T>>> {
        let mut entries = self.entries.lock();
        entries.retain(|entry| entry.made.elapsed() < self.lifetime);
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_value_makes_room() {
        let kept = Expiring::new(Duration::MAX);
        (0..=CAPACITY).for_each(|number| kept.insert(&number.to_string(), number));
        assert_eq!((kept.take("0"), kept.take("1"), kept.take("1")), (None, Some(1), None));
    }

    #[test]
    fn a_value_past_its_lifetime_is_gone() {
        let kept = Expiring::new(Duration::ZERO);
        kept.insert("code", ());
        assert_eq!(kept.take("code"), None);
    }
}
