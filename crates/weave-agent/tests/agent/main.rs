//! Agents calling each other over loopback TLS.
#![cfg(test)]

mod approvals;
mod bindings;
mod calling;
mod capabilities;
mod cards;
mod durable;
mod extensions;
mod external;
mod guards;
mod lifecycle;
mod memory;
mod push;
mod trust;
mod world;
