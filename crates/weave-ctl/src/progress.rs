//! A line on a terminal that shows that a command is still waiting.

use std::{
    io::{self, StderrLock, Write},
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::time::{Instant, timeout};

use crate::style::{self, QUIET};

const TICK: Duration = Duration::from_millis(500);

/// Changed only under the lock of standard error.
static IS_SHOWN: AtomicBool = AtomicBool::new(false);

/// Says what is going on if `work`, which must leave standard output alone, takes a while.
pub(crate) async fn during<T>(what: &'static str, work: impl Future<Output = T>) -> T {
    if !style::is_welcome(&io::stderr()) {
        return work.await;
    }
    let (started, mut work) = (Instant::now(), pin!(work));
    loop {
        let outcome = timeout(TICK, &mut work).await;
        let mut stderr = cleared_stderr();
        if let Ok(outcome) = outcome {
            return outcome;
        }
        let shown = write!(stderr, "{QUIET}{what}... {}s{QUIET:#}", started.elapsed().as_secs());
        IS_SHOWN.store(shown.is_ok(), Ordering::Relaxed);
    }
}

/// Standard error, with the line taken off it.
pub(crate) fn cleared_stderr() -> StderrLock<'static> {
    let mut stderr = io::stderr().lock();
    if IS_SHOWN.swap(false, Ordering::Relaxed) {
        stderr.write_all(b"\r\x1b[K").ok();
    }
    stderr
}
