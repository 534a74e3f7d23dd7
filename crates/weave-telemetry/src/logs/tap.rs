use std::{
    cell::Cell,
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::LogRecord;

type Tap = Arc<dyn Fn(&LogRecord) + Send + Sync>;

thread_local! {
    static IS_IN_TAP: Cell<bool> = const { Cell::new(false) };
}

/// Keeps a [tap](super::Logs::tap) in place.
#[must_use = "dropping it removes the tap"]
pub struct LogTap {
    taps: Weak<Taps>,
    tap: Tap,
}

/// The list is replaced whole, so that no tap runs under its lock.
#[derive(Default)]
pub(super) struct Taps(Mutex<Arc<Vec<Tap>>>);

impl Taps {
    pub(super) fn add(self: &Arc<Self>, tap: Tap) -> LogTap {
        Arc::make_mut(&mut self.0.lock()).push(tap.clone());
        LogTap { taps: Arc::downgrade(self), tap }
    }

    pub(super) fn call(&self, record: &LogRecord) {
        let taps = self.0.lock().clone();
        if !taps.is_empty() && !IS_IN_TAP.replace(true) {
            let _leaving = Leaving;
            taps.iter().for_each(|tap| tap(record));
        }
    }
}

/// Clears the flag even if a tap panics.
struct Leaving;

impl Drop for Leaving {
    fn drop(&mut self) {
        IS_IN_TAP.set(false);
    }
}

impl Drop for LogTap {
    fn drop(&mut self) {
        if let Some(taps) = self.taps.upgrade() {
            Arc::make_mut(&mut taps.0.lock()).retain(|tap| !Arc::ptr_eq(tap, &self.tap));
        }
    }
}

impl fmt::Debug for LogTap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogTap").finish_non_exhaustive()
    }
}
