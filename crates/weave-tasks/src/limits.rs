use std::time::Duration;

use crate::{RunError, log::Head};

/// Bounds on what an [`Engine`](crate::Engine) takes on.
#[derive(Debug, Clone)]
pub struct Limits {
    pub(crate) max_running: usize,
    pub(crate) max_running_per_owner: Option<usize>,
    pub(crate) max_task_bytes: u64,
    pub(crate) max_bytes_per_owner: Option<u64>,
    pub(crate) input_timeout: Duration,
    pub(crate) refusal_grace: Duration,
    pub(crate) lease: Duration,
    pub(crate) retention: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_running: 50_000,
            max_running_per_owner: None,
            max_task_bytes: 32 << 20,
            max_bytes_per_owner: Some(4 << 30),
            input_timeout: Duration::from_secs(24 * 60 * 60),
            refusal_grace: Duration::from_secs(10 * 60),
            lease: Duration::from_secs(10),
            retention: Some(Duration::from_secs(7 * 24 * 60 * 60)),
        }
    }
}

impl Limits {
    /// How many tasks may run at once; 50,000 by default. Past it, sends are refused as unavailable.
    pub fn max_running(mut self, tasks: usize) -> Self {
        self.max_running = tasks;
        self
    }

    /// How many of those one owner may have: by default 12,500, or three quarters of all if that is less. Past it,
    /// its sends are refused as rate limited.
    pub fn max_running_per_owner(mut self, tasks: usize) -> Self {
        self.max_running_per_owner = Some(tasks);
        self
    }

    /// How large one task's log may grow; 32 MiB by default.
    pub fn max_task_bytes(mut self, bytes: u64) -> Self {
        self.max_task_bytes = bytes;
        self
    }

    /// How much one owner's stored tasks may take; 4 GiB by default. Past it, its new tasks are refused as rate
    /// limited. `None` sets no quota.
    pub fn max_bytes_per_owner(mut self, bytes: Option<u64>) -> Self {
        self.max_bytes_per_owner = bytes;
        self
    }

    /// How much one owner's records may take beside its tasks: a quarter as much.
    pub fn max_record_bytes_per_owner(&self) -> Option<u64> {
        self.max_bytes_per_owner.map(|bytes| bytes / 4)
    }

    /// How long a task waits for its caller's next message; a day by default.
    pub fn input_timeout(mut self, timeout: Duration) -> Self {
        self.input_timeout = timeout;
        self
    }

    /// How long a waiting task may be refused on its re-checks before it ends; ten minutes by default. It does not run
    /// meanwhile.
    pub fn refusal_grace(mut self, grace: Duration) -> Self {
        self.refusal_grace = grace;
        self
    }

    /// How long an engine may be silent before others take its tasks; ten seconds by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease.max(Duration::from_millis(100));
        self
    }

    /// How long an ended task is kept; a week by default. `None` keeps them all.
    pub fn retention(mut self, retention: Option<Duration>) -> Self {
        self.retention = retention;
        self
    }

    pub(crate) fn check_size(&self, head: &Head) -> Result<(), RunError> {
        if head.bytes > self.max_task_bytes { Err(RunError::TooLarge(self.max_task_bytes)) } else { Ok(()) }
    }
}
