//! Agents calling each other over loopback TLS.
#![cfg(test)]

mod agentvault;
mod approvals;
mod audit;
mod bindings;
mod budget;
mod calling;
mod capabilities;
mod cards;
mod delegation;
mod demands;
mod durable;
mod egress;
mod extensions;
mod external;
mod guards;
mod handoff;
mod lifecycle;
mod memory;
mod mesh;
mod message_signing;
mod observe;
mod operations;
mod push;
mod sidecar;
mod throttle;
mod trust;
mod workflow;
mod world;
