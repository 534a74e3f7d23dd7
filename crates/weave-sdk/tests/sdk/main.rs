//! Tests of the configuration, the macro and the configured agent.
#![cfg(test)]

mod agent;
mod approvals;
mod environment;
mod files;
mod fixture;
mod handoff;
mod protocol;
mod providers;
mod refusals;
mod stores;
mod sugar;
