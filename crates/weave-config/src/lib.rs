//! Turns a config file into a Weave agent: it reads and checks the file, and makes the providers that it names.
//!
//! Programs get these items from the `weave-sdk` crate.

mod config;
mod configured;
mod error;
mod logs;
mod mesh;
#[cfg(feature = "prometheus")]
mod metrics;
mod replay_check;
#[cfg(feature = "otlp")]
mod spans;

pub use config::{Config, Diagnosis, DiagnosisStatus};
pub use configured::Agent;
pub use error::{ConfigError, SetupError};
pub use logs::read_logs;
pub use mesh::Mesh;
