#![cfg(test)]
//! Weave against other people's programs. `cargo xtask interop` installs them and runs these tests.

mod adk;
mod agentvault;
mod api_server;
mod bundles;
mod clients;
mod console;
mod deployment;
mod descriptors;
mod go_spiffe;
mod harness;
mod ironbook;
mod mcp;
mod mcp_routes;
mod new_project;
mod opa;
mod people;
mod prometheus;
mod sdk_agent;
mod sdk_client;
mod sidecar;
mod signed_card;
mod spire;
mod traces;
mod tutorial;
mod workload_api;
