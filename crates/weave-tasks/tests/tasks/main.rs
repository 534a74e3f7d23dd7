//! The engine through its public API.
#![cfg(test)]
