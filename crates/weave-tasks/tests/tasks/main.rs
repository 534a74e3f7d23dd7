//! The engine through its public API.
#![cfg(test)]

mod chunks;
mod fixtures;
mod idempotency;
mod lifetime;
mod limits;
mod listing;
mod long_tasks;
mod ownership;
#[cfg(feature = "postgres")]
mod postgres_url;
mod promotion;
mod records;
mod resumption;
mod saving;
#[cfg(feature = "sqlite")]
mod sqlite;
mod streams;
mod turns;
