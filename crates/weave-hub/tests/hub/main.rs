//! A hub and its agents over loopback TLS.
#![cfg(test)]

mod activity;
#[cfg(feature = "console")]
mod console;
mod finding;
mod fleet;
mod member;
mod registering;
mod steering;
