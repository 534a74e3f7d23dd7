use std::{future, time::Duration};

use tokio::{
    sync::watch,
    time::{self, Instant},
};

/// Tells an open stream when to ask policy again.
///
/// Take it before the first decision, so that no change falls in between.
#[derive(Clone, Debug)]
pub struct Changes(Source);

impl Changes {
    /// For a policy whose answers never change.
    pub fn never() -> Self {
        Self(Source::Never)
    }

    /// For a policy that may change without notice.
    pub fn every(interval: Duration) -> Self {
        Self(Source::Every { interval, last: Instant::now() })
    }

    /// For a policy that sends on a channel whenever it has changed.
    pub fn announced(announcements: watch::Receiver<()>) -> Self {
        Self(Source::Announced(announcements))
    }

    /// Waits until the answer may have changed. Cancel-safe: a change is kept for the next call.
    pub async fn changed(&mut self) {
        match &mut self.0 {
            Source::Never => future::pending().await,
            Source::Every { interval, last } => {
                time::sleep(interval.saturating_sub(last.elapsed())).await;
                *last = Instant::now();
            }
            Source::Announced(announcements) => {
                if announcements.changed().await.is_err() {
                    future::pending().await
                }
            }
        }
    }
}

#[derive(Clone, Debug)]
enum Source {
    Never,
    Every { interval: Duration, last: Instant },
    Announced(watch::Receiver<()>),
}
