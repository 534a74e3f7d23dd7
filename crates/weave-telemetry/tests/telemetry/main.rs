//! Logs, metrics and traces through the public API.
#![cfg(test)]

mod logs;
#[cfg(feature = "prometheus")]
mod metrics;
