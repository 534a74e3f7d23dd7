#![cfg(test)]
//! Decisions, enforcement and audit, through the public API.
