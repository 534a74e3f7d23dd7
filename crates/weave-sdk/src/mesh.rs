//! Several configured agents in one process.
