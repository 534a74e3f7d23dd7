//! The stores on SQL databases. They share their tables' shape, their reads and their queue of writes.

mod backend;
mod columns;
mod error;
mod group;
mod listing;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
mod traits;

pub use error::OpenError;
#[cfg(feature = "postgres")]
pub use postgres::PostgresStore;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteStore;
