//! The engine through its public API.
#![cfg(test)]

mod fixtures;
mod idempotency;
mod lifetime;
mod limits;
mod listing;
mod ownership;
mod resumption;
mod saving;
mod streams;
mod turns;
