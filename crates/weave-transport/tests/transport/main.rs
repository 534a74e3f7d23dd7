//! The transport over real loopback TLS.
#![cfg(test)]

mod fixture;
mod foreign;
mod handshake;
mod http1;
mod pool;
mod resolve;
mod retry;
mod server;
mod sharing;
mod trust;
