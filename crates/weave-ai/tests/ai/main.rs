//! Models and tools, against stand-ins for the providers on loopback.
#![cfg(test)]

mod asking;
mod config;
mod discovery;
mod durable;
mod injection;
mod mcp;
mod providers;
mod real_model;
mod realtime;
mod rig;
mod spans;
mod spending;
mod stand_in;
mod tools;
mod video;
