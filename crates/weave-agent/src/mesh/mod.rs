//! Several agents in one process.
//!
//! Members call each other through pipes in memory. Only the socket is left out: each call has its own mutual TLS
//! identity, passes both guards and carries its chain, just as one between machines does.

mod alone;
mod builder;
mod error;
mod running;
mod wiring;

pub use self::{builder::MeshBuilder, error::MeshError, running::RunningMesh};
