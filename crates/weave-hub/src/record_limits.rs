use std::time::Duration;

/// The most that one agent may store of one run.
pub(crate) const MAX_PART_BYTES: usize = 128 << 10;
/// How long a run with an open task is kept with no news. A killed agent may never tell of the task's end.
const OPEN_TASK_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

/// How much of each agent's call records a hub takes and keeps. Replicas of an agent share one quota.
#[derive(Debug, Clone)]
#[must_use]
pub struct RecordLimits {
    pub(crate) retention: Duration,
    pub(crate) per_second: u32,
    pub(crate) max_runs: usize,
    pub(crate) max_bytes: usize,
}

impl RecordLimits {
    /// How long a record is kept; a day by default, and 90 days at most. A run with an open task is kept for 30
    /// days at the least.
    pub fn retention(self, time: Duration) -> Self {
        Self { retention: time.min(Duration::from_secs(90 * 24 * 3600)), ..self }
    }

    /// How many records an agent may report in a second; 500 by default, and one at the least.
    pub fn per_second(self, records: u32) -> Self {
        Self { per_second: records.max(1), ..self }
    }

    /// How many runs are kept for an agent; 500 by default, and from 1 to 5,000. Open runs have as many again.
    pub fn max_runs(self, runs: usize) -> Self {
        Self { max_runs: runs.clamp(1, 5000), ..self }
    }

    /// How much room an agent's runs may take; 2 MiB by default, and 128 KiB at the least. Open runs have as much again.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: bytes.max(MAX_PART_BYTES), ..self }
    }

    pub(crate) fn lifetime(&self, has_open_task: bool) -> Duration {
        if has_open_task { self.retention.max(OPEN_TASK_RETENTION) } else { self.retention }
    }
}

impl Default for RecordLimits {
    fn default() -> Self {
        Self { retention: Duration::from_secs(24 * 3600), per_second: 500, max_runs: 500, max_bytes: 2 << 20 }
    }
}
