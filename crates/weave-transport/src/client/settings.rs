use std::time::Duration;

use crate::limits::{count, span};

/// The limits of a [`Transport`](crate::Transport). A count of zero is taken as one.
#[derive(Debug, Clone)]
#[must_use]
pub struct ClientSettings {
    pub(super) max_connections: usize,
    pub(super) max_streams_per_connection: usize,
    pub(super) idle_timeout: Duration,
    pub(super) connect_timeout: Duration,
    pub(super) pool_timeout: Duration,
    pub(super) max_attempts: u32,
    pub(super) backoff_base: Duration,
    pub(super) backoff_max: Duration,
    pub(super) failure_threshold: u32,
    pub(super) recovery_timeout: Duration,
    pub(super) keep_alive_interval: Duration,
    pub(super) keep_alive_timeout: Duration,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            max_connections: 100,
            max_streams_per_connection: 256,
            idle_timeout: Duration::from_secs(60),
            connect_timeout: Duration::from_secs(5),
            pool_timeout: Duration::from_secs(5),
            max_attempts: 3,
            backoff_base: Duration::from_millis(100),
            backoff_max: Duration::from_secs(30),
            failure_threshold: 5,
            recovery_timeout: Duration::from_secs(1),
            keep_alive_interval: Duration::from_secs(20),
            keep_alive_timeout: Duration::from_secs(10),
        }
    }
}

impl ClientSettings {
    /// How many connections may be open to all peers together. 100 by default.
    pub fn max_connections(self, limit: usize) -> Self {
        Self { max_connections: count(limit), ..self }
    }

    /// How many requests share an HTTP/2 connection, unless the peer allows fewer. 256 by default.
    pub fn max_streams_per_connection(self, limit: usize) -> Self {
        Self { max_streams_per_connection: count(limit), ..self }
    }

    /// How long a connection with no open request is kept. 60 s by default.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self { idle_timeout: span(timeout), ..self }
    }

    /// How long resolving may take, and how long connecting with its handshake may. 5 s by default.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { connect_timeout: span(timeout), ..self }
    }

    /// How long a request waits for room in a full pool. 5 s by default.
    pub fn pool_timeout(self, timeout: Duration) -> Self {
        Self { pool_timeout: span(timeout), ..self }
    }

    /// How often a request is tried, counting the first time. 3 by default.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: attempts.max(1), ..self }
    }

    /// The pause before a retry is random, up to a ceiling that doubles from `base` to `max`.
    /// 100 ms and 30 s by default.
    pub fn backoff(self, base: Duration, max: Duration) -> Self {
        Self { backoff_base: span(base), backoff_max: span(max), ..self }
    }

    /// How many calls to a target must fail in a row to open its circuit, and how long it then stays
    /// open before each probe. 5 and 1 s by default.
    pub fn breaker(self, failure_threshold: u32, recovery_timeout: Duration) -> Self {
        Self { failure_threshold: failure_threshold.max(1), recovery_timeout: span(recovery_timeout), ..self }
    }

    /// How often an HTTP/2 peer is pinged, and how long it has to answer. 20 s and 10 s by default.
    pub fn keep_alive(self, interval: Duration, timeout: Duration) -> Self {
        Self { keep_alive_interval: span(interval), keep_alive_timeout: span(timeout), ..self }
    }
}
