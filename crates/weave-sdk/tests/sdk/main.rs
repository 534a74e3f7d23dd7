//! Tests of the configuration, the macro and the configured agent.
#![cfg(test)]

mod agent;
mod approvals;
mod environment;
mod files;
mod fixture;
mod gateway;
mod handoff;
mod limits;
mod logs;
mod mesh;
#[cfg(feature = "prometheus")]
mod metrics;
mod policy;
mod protocol;
mod providers;
mod refusals;
mod schema;
mod shadow;
mod sidecar;
mod stores;
mod sugar;
