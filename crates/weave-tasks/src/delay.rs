//! How long writes wait for the store.

use std::{
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

#[derive(Default)]
pub(crate) struct Delay {
    waiting: AtomicUsize,
    latest_micros: AtomicU64,
}

/// Counts a write that is dropped too.
struct Waiting<'a>(&'a Delay, Instant);

impl Delay {
    pub(crate) async fn of<T>(&self, write: impl Future<Output = T>) -> T {
        self.waiting.fetch_add(1, Relaxed);
        let _waiting = Waiting(self, Instant::now());
        write.await
    }

    pub(crate) fn current(&self) -> Duration {
        let is_waiting = self.waiting.load(Relaxed) > 0;
        Duration::from_micros(if is_waiting { self.latest_micros.load(Relaxed) } else { 0 })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.latest_micros.store(self.1.elapsed().as_micros().try_into().unwrap_or(u64::MAX), Relaxed);
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}
