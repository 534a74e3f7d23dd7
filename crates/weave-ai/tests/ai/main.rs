//! Models and tools, against stand-ins for the providers on loopback.
#![cfg(test)]

mod asking;
mod config;
mod demands;
mod discovery;
mod durable;
mod endings;
mod formats;
mod injection;
mod mcp;
mod mcp_client;
mod mcp_peers;
mod mcp_people;
mod mcp_route;
mod mcp_server;
mod mcp_sessions;
mod mcp_sidecar;
mod model_route;
mod naming;
mod providers;
mod real_model;
mod realtime;
mod reasoning;
mod rig;
mod rules;
mod schemas;
mod sidecar;
mod spans;
mod spending;
mod stand_in;
mod tools;
mod video;
