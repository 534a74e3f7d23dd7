//! The protocol crate through its public API.
#![cfg(test)]

mod bodies;
mod client;
mod fixtures;
mod jsonrpc;
mod protojson;
mod round_trip;
mod secrecy;
mod sse;
