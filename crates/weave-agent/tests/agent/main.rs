//! Agents calling each other over loopback TLS.
#![cfg(test)]

mod calling;
mod capabilities;
mod guards;
mod lifecycle;
mod trust;
mod world;
