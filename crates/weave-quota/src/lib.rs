//! Counts what each holder has of a shared resource, so that no one holder can take all of it.
//!
//! ```
//! let connections = weave_quota::Quota::default();
//! let within_limits = |held: weave_quota::Held| if held.by_holder < 1 { Ok(()) } else { Err("too many") };
//!
//! let first = connections.take("alice", 1, within_limits)?;
//! assert!(connections.take("alice", 1, within_limits).is_err());
//! let _other = connections.take("bob", 1, within_limits)?;
//! assert_eq!(connections.total(), 2);
//!
//! drop(first);
//! assert_eq!(connections.by_holder(), [("bob", 1)].into());
//! # Ok::<(), &str>(())
//! ```

use std::{collections::HashMap, hash::Hash, sync::Arc};

use parking_lot::Mutex;

/// What is held of one resource, in all and by each holder. Clones share the count.
#[derive(Debug, Clone)]
pub struct Quota<K>(Arc<Mutex<Counts<K>>>);

/// What is held before an amount is added.
#[derive(Debug, Clone, Copy)]
pub struct Held {
    /// By everyone.
    pub total: usize,
    /// By the one who asks.
    pub by_holder: usize,
}

/// An amount that is held. Dropping it gives the amount back.
#[derive(Debug)]
#[must_use]
pub struct Allocation<K: Hash + Eq> {
    quota: Quota<K>,
    holder: K,
    amount: usize,
}

#[derive(Debug)]
struct Counts<K> {
    total: usize,
    by_holder: HashMap<K, usize>,
}

impl<K: Hash + Eq + Clone> Quota<K> {
    /// Gives `holder` that amount, unless `check` refuses.
    pub fn take<E>(
        &self,
        holder: K,
        amount: usize,
        check: impl FnOnce(Held) -> Result<(), E>,
    ) -> Result<Allocation<K>, E> {
        let mut allocation = Allocation { quota: self.clone(), holder, amount: 0 };
        allocation.grow(amount, check).map(|()| allocation)
    }

    /// What everyone holds.
    pub fn total(&self) -> usize {
        self.0.lock().total
    }

    /// What each holder holds.
    pub fn by_holder(&self) -> HashMap<K, usize> {
        self.0.lock().by_holder.clone()
    }
}

impl<K: Hash + Eq + Clone> Allocation<K> {
    /// Adds to the amount, unless `check` refuses.
    pub fn grow<E>(&mut self, more: usize, check: impl FnOnce(Held) -> Result<(), E>) -> Result<(), E> {
        let counts = &mut *self.quota.0.lock();
        let by_holder = counts.by_holder.get(&self.holder).copied().unwrap_or_default();
        check(Held { total: counts.total, by_holder })?;
        if more > 0 {
            counts.by_holder.insert(self.holder.clone(), by_holder + more);
            counts.total += more;
            self.amount += more;
        }
        Ok(())
    }
}

impl<K> Default for Quota<K> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Counts { total: 0, by_holder: HashMap::new() })))
    }
}

impl<K: Hash + Eq> Drop for Allocation<K> {
    fn drop(&mut self) {
        if self.amount == 0 {
            return;
        }
        let counts = &mut *self.quota.0.lock();
        counts.total -= self.amount;
        match counts.by_holder.get_mut(&self.holder) {
            Some(held) if *held > self.amount => *held -= self.amount,
            _ => drop(counts.by_holder.remove(&self.holder)),
        }
    }
}
