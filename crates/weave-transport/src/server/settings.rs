use std::time::Duration;

use crate::limits::{count, span};

/// The limits of a [`Listener`](crate::Listener). A count of zero is taken as one.
#[derive(Debug, Clone)]
#[must_use]
pub struct ServerSettings {
    pub(super) handshake_timeout: Duration,
    pub(super) header_read_timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) max_connections: usize,
    pub(super) max_pending_handshakes: usize,
    pub(super) max_concurrent_streams: u32,
    pub(super) max_header_size: u32,
    pub(super) keep_alive_interval: Duration,
    pub(super) keep_alive_timeout: Duration,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            handshake_timeout: Duration::from_secs(5),
            header_read_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(120),
            max_connections: 10_000,
            max_pending_handshakes: 1024,
            max_concurrent_streams: 256,
            max_header_size: 64 * 1024,
            keep_alive_interval: Duration::from_secs(20),
            keep_alive_timeout: Duration::from_secs(10),
        }
    }
}

impl ServerSettings {
    /// How long a TLS handshake may take. 5 s by default.
    pub fn handshake_timeout(self, timeout: Duration) -> Self {
        Self { handshake_timeout: span(timeout), ..self }
    }

    /// How long an HTTP/1.1 caller may take to send its next request's headers. 10 s by default.
    pub fn header_read_timeout(self, timeout: Duration) -> Self {
        Self { header_read_timeout: span(timeout), ..self }
    }

    /// How long a connection with no open request is kept. 120 s by default.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self { idle_timeout: span(timeout), ..self }
    }

    /// How many verified connections may be open; more are closed at once. 10,000 by default, and never more than
    /// three quarters of the process's file descriptors.
    /// The last tenth is kept for peers that hold fewer than eight.
    pub fn max_connections(self, limit: usize) -> Self {
        Self { max_connections: count(limit), ..self }
    }

    /// How many handshakes may be under way; one more evicts the oldest. 1,024 by default.
    pub fn max_pending_handshakes(self, limit: usize) -> Self {
        Self { max_pending_handshakes: count(limit), ..self }
    }

    /// How many requests one HTTP/2 connection may have open. 256 by default.
    pub fn max_concurrent_streams(self, limit: u32) -> Self {
        Self { max_concurrent_streams: limit.max(1), ..self }
    }

    /// How many bytes a request's headers may take. 64 KiB by default.
    pub fn max_header_bytes(self, bytes: u32) -> Self {
        Self { max_header_size: bytes.max(1), ..self }
    }

    /// How often a quiet HTTP/2 caller is pinged, and how long it has to answer. 20 s and 10 s by default.
    pub fn keep_alive(self, interval: Duration, timeout: Duration) -> Self {
        Self { keep_alive_interval: span(interval), keep_alive_timeout: span(timeout), ..self }
    }
}
