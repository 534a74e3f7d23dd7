//! Whether more writes wait for the store than its next commit can take.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::log::{GROUP_BYTES, GROUP_LENGTH};

/// One under way, and the next.
const COMMITS: usize = 2;

#[derive(Default)]
pub(crate) struct Backlog {
    writes: AtomicUsize,
    bytes: AtomicUsize,
}

/// A write counts until this is dropped.
pub(crate) struct Waiting<'a> {
    backlog: &'a Backlog,
    bytes: usize,
}

impl Backlog {
    pub(crate) fn add(&self, bytes: usize) -> Waiting<'_> {
        self.writes.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        Waiting { backlog: self, bytes }
    }

    pub(crate) fn is_long(&self) -> bool {
        self.writes.load(Relaxed) > COMMITS * GROUP_LENGTH || self.bytes.load(Relaxed) > COMMITS * GROUP_BYTES
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.backlog.writes.fetch_sub(1, Relaxed);
        self.backlog.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_long_past_two_commits_by_count_or_by_size() {
        let backlog = Backlog::default();
        for (fitting, bytes) in [(512, 100), (8, 1 << 20)] {
            let _waiting = Vec::from_iter((0..fitting).map(|_| backlog.add(bytes)));
            assert!(!backlog.is_long());
            let _more = backlog.add(bytes);
            assert!(backlog.is_long());
        }
    }
}
