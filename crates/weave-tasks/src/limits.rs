use std::time::Duration;

/// Bounds on what an [`Engine`](crate::Engine) takes on.
#[derive(Debug, Clone)]
pub struct Limits {
    pub(crate) max_running: usize,
    pub(crate) max_running_per_owner: usize,
    pub(crate) max_task_bytes: u64,
    pub(crate) input_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_running: 50_000,
            max_running_per_owner: 12_500,
            max_task_bytes: 32 << 20,
            input_timeout: Duration::from_secs(24 * 60 * 60),
        }
    }
}

impl Limits {
    /// How many tasks may run at once; 50,000 by default. Past it, sends are refused as unavailable.
    pub fn max_running(mut self, tasks: usize) -> Self {
        self.max_running = tasks;
        self
    }

    /// How many of those one owner may have; 12,500 by default.
    pub fn max_running_per_owner(mut self, tasks: usize) -> Self {
        self.max_running_per_owner = tasks;
        self
    }

    /// How large one task's log may grow; 32 MiB by default.
    pub fn max_task_bytes(mut self, bytes: u64) -> Self {
        self.max_task_bytes = bytes;
        self
    }

    /// How long a task waits for its caller's next message; a day by default.
    pub fn input_timeout(mut self, timeout: Duration) -> Self {
        self.input_timeout = timeout;
        self
    }
}
