//! How long a new write would wait for the store.

use std::{
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use crate::log::GROUP_LENGTH;

/// A queue that fits one commit takes about as long as a full one.
const SHORTEST_QUEUE: u32 = GROUP_LENGTH as u32;

/// The latest write's wait, scaled by how the queue has changed since that write joined it.
///
/// Unscaled it would come too late: at ten times a store's capacity, a wait of 500 ms ends with 5 s of work queued.
#[derive(Default)]
pub(crate) struct Delay {
    waiting: AtomicU32,
    nanos_per_place: AtomicU64,
}

/// Counts a write that is dropped too.
struct Waiting<'a> {
    delay: &'a Delay,
    since: Instant,
    place: u32,
}

impl Delay {
    pub(crate) async fn of<T>(&self, write: impl Future<Output = T>) -> T {
        let place = self.waiting.fetch_add(1, Relaxed) + 1;
        let _waiting = Waiting { delay: self, since: Instant::now(), place };
        write.await
    }

    pub(crate) fn current(&self) -> Duration {
        match self.waiting.load(Relaxed) {
            0 => Duration::ZERO,
            waiting => Duration::from_nanos(self.nanos_per_place.load(Relaxed)) * waiting.max(SHORTEST_QUEUE),
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let per_place = self.since.elapsed() / self.place.max(SHORTEST_QUEUE);
        self.delay.nanos_per_place.store(per_place.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
        self.delay.waiting.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::FutureExt;

    use super::*;

    /// The delay in ms with `now` writes waiting, after one that took 100 ms behind `then` others.
    async fn expected(then: usize, now: usize) -> u128 {
        let delay = Delay::default();
        let begin = |_| {
            let mut write = Box::pin(delay.of(pending::<()>()));
            assert_eq!((&mut write).now_or_never(), None);
            write
        };
        let _waiting: Vec<_> = {
            let ahead: Vec<_> = (0..then).map(begin).collect();
            let latest = begin(then);
            tokio::time::advance(Duration::from_millis(100)).await;
            drop((ahead, latest));
            (0..now).map(begin).collect()
        };
        delay.current().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn the_delay_follows_the_queue_before_any_write_has_waited_that_long() {
        assert_eq!(expected(499, 5000).await, 1000);
        assert_eq!(expected(999, 500).await, 50);
        assert_eq!(expected(999, 0).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_that_fits_one_commit_waits_as_long_as_a_lone_write() {
        assert_eq!(expected(0, 1).await, 100);
        assert_eq!(expected(0, 200).await, 100);
    }
}
