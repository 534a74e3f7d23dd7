#![cfg(test)]
//! Weave against other people's programs. `cargo xtask interop` installs them and runs these tests.

mod descriptors;
mod harness;
mod sdk_agent;
mod sdk_client;
mod workload_api;
