//! The protocol crate through its public API.
#![cfg(test)]

mod agentvault;
mod bodies;
mod cards;
mod client;
mod custom;
mod dialects;
mod extensions;
mod fixtures;
mod grpc;
mod jsonrpc;
mod limited;
mod protojson;
mod rest;
mod round_trip;
mod secrecy;
mod spec;
mod sse;
mod trace;
mod v0_3;
