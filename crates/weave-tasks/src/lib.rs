//! A task engine for A2A agents, built on an append-only event log.
