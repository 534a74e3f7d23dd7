//! Logs, metrics and traces for a process. Nothing here waits on whoever reads them.

pub mod logs;
#[cfg(feature = "prometheus")]
pub mod metrics;
#[cfg(feature = "otlp")]
pub mod otlp;

pub use self::logs::dropped_log_records;
