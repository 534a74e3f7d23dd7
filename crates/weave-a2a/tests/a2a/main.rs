//! The protocol crate through its public API.
#![cfg(test)]
