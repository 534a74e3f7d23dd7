//! Agents calling each other over loopback TLS.
#![cfg(test)]

mod bindings;
mod calling;
mod capabilities;
mod cards;
mod extensions;
mod external;
mod guards;
mod lifecycle;
mod push;
mod trust;
mod world;
