//! A hub and its agents over loopback TLS.
#![cfg(test)]

#[cfg(feature = "console")]
mod console;
mod finding;
mod fleet;
mod registering;
mod steering;
