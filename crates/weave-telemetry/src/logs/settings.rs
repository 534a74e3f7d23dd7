use std::time::Duration;

use super::LogLevel;

/// How a [`Logs`](super::Logs) behaves. A number outside its range counts as the nearest one inside.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogSettings {
    /// The least that is logged. Default: info.
    pub level: LogLevel,
    /// Default: JSON.
    pub format: LogFormat,
    /// Default: standard output.
    pub output: LogOutput,
    /// Whether a thread of its own writes the lines. If not, whoever logs waits for the output. Default: true.
    pub queue: bool,
    /// How many lines may wait before the oldest is dropped: 1 to 1,048,576. Default: 1024.
    pub queue_size: usize,
    /// How long a [flush](super::Logs::flush) waits: up to an hour. Default: 2 seconds.
    pub queue_flush: Duration,
    /// The longest line, with its line break: 256 bytes to 1 MiB. Default: 16 KiB.
    pub max_line_bytes: usize,
    /// Whether recent records are [kept](super::Logs::history). Default: true.
    pub serve: bool,
    /// How much is kept of each agent: 1 KiB to 256 MiB. Default: 4 MiB.
    pub buffer_bytes: usize,
    /// The longest [tail](super::LogQuery::tail) that may be asked for: at least 1. Default: 50,000.
    pub max_tail_lines: usize,
}

/// The form of a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// One object.
    Json,
    /// As a [record](super::LogRecord) displays.
    Text,
}

/// Where lines go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogOutput {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
    /// Nowhere. Records are still kept and tapped.
    Off,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            level: LogLevel::Info,
            format: LogFormat::Json,
            output: LogOutput::Stdout,
            queue: true,
            queue_size: 1024,
            queue_flush: Duration::from_secs(2),
            max_line_bytes: 16 << 10,
            serve: true,
            buffer_bytes: 4 << 20,
            max_tail_lines: 50_000,
        }
    }
}

impl LogSettings {
    pub(super) fn clamped(self) -> Self {
        Self {
            queue_size: self.queue_size.clamp(1, 1 << 20),
            queue_flush: self.queue_flush.min(Duration::from_secs(3600)),
            max_line_bytes: self.max_line_bytes.clamp(256, 1 << 20),
            buffer_bytes: self.buffer_bytes.clamp(1 << 10, 256 << 20),
            max_tail_lines: self.max_tail_lines.max(1),
            ..self
        }
    }
}
