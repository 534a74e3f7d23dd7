//! When to try again, as each binding says it.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, header::RETRY_AFTER};
use serde_json::{Value, json};

use super::Error;

pub(super) const RETRY_INFO: &str = "type.googleapis.com/google.rpc.RetryInfo";
/// A peer chooses the wait, and any number must be safe to add to a clock.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

impl Error {
    /// Tells the caller how long to wait before it tries again; a day at most.
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(wait.min(LONGEST_WAIT));
        self
    }

    /// How long the agent asks us to wait before we try again.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The header has whole seconds, rounded up so that a caller who obeys it is not early.
    pub(crate) fn write_retry_after(&self, headers: &mut HeaderMap) {
        if let Some(wait) = self.retry_after() {
            headers.insert(RETRY_AFTER, millis(wait).div_ceil(1000).max(1).into());
        }
    }

    /// A `RetryInfo` is more exact than the header, so one that was read already stands.
    pub(crate) fn or_retry_after(self, headers: &HeaderMap) -> Self {
        let stated = || {
            let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
            let date = || httpdate::parse_http_date(text).ok();
            seconds(text).or_else(|| Some(date()?.duration_since(SystemTime::now()).unwrap_or_default()))
        };
        let wait = self.retry_after().or_else(stated);
        wait.into_iter().fold(self, Self::with_retry_after)
    }
}

/// Rounded up.
pub(crate) fn millis(wait: Duration) -> u64 {
    wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

pub(super) fn write_info(wait: Duration) -> Value {
    let millis = millis(wait);
    json!({"@type": RETRY_INFO, "retryDelay": format!("{}.{:03}s", millis / 1000, millis % 1000)})
}

pub(super) fn read_info(info: &Value) -> Option<Duration> {
    seconds(info["retryDelay"].as_str()?.strip_suffix('s')?)
}

fn seconds(text: &str) -> Option<Duration> {
    let seconds = text.parse().ok().filter(|seconds: &f64| seconds.is_finite())?;
    Duration::try_from_secs_f64(seconds.min(LONGEST_WAIT.as_secs_f64())).ok()
}
