//! Several agents in one process.
