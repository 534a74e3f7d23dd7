//! Logs, metrics and traces for a process. Nothing here waits on whoever reads them.
//!
//! [`logs`] can be used alone. Metrics and traces are an agent's, and are turned on in its config.
//!
//! ```
//! use weave_telemetry::logs::{LogSettings, Logs};
//!
//! let logs = Logs::new(LogSettings::default());
//! assert!(logs.install());
//! tracing::info!(books = 3, "shelved");
//! assert!(logs.flush());
//! ```

pub mod logs;
#[cfg(feature = "prometheus")]
pub mod metrics;
#[cfg(feature = "otlp")]
pub mod otlp;
