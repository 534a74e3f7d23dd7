//! Tests of the configuration, the macro and the configured agent.
#![cfg(test)]

mod agent;
mod environment;
mod files;
mod fixture;
mod providers;
mod refusals;
mod sugar;
