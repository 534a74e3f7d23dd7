//! How the store has behaved lately.

use std::time::Duration;

use tokio::time::Instant;

use crate::StoreError;

/// A renewal is a tiny write, and may fit on a disk where a task's does not.
const REMEMBER_FAILED_WRITE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Condition {
    failed_renewal: Option<String>,
    failed_write: Option<(Instant, String)>,
    last_outage: Option<Instant>,
}

impl Condition {
    pub(crate) fn note_renewal(&mut self, outcome: &Result<(), StoreError>) {
        let failure = outcome.as_ref().err().map(describe);
        match (&self.failed_renewal, &failure) {
            (None, Some(error)) => tracing::error!(error, "the task store is failing"),
            (Some(_), None) => tracing::info!("the task store is back"),
            _ => {}
        }
        if failure.is_some() || self.failed_renewal.is_some() {
            self.last_outage = Some(Instant::now());
        }
        self.failed_renewal = failure;
    }

    pub(crate) fn note_failed_write(&mut self, error: &StoreError) {
        let error = describe(error);
        if self.health().is_ok() {
            tracing::error!(error, "a task could not be saved");
        }
        self.failed_write = Some((Instant::now(), error));
    }

    pub(crate) fn health(&self) -> Result<(), String> {
        let failed_write = self.failed_write.as_ref().filter(|(at, _)| at.elapsed() < REMEMBER_FAILED_WRITE);
        self.failed_renewal.as_ref().or(failed_write.map(|(_, error)| error)).cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn is_steady_since(&self, moment: Option<Instant>) -> bool {
        self.failed_renewal.is_none() && self.last_outage.is_none_or(|outage| Some(outage) < moment)
    }
}

fn describe(error: &StoreError) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}
