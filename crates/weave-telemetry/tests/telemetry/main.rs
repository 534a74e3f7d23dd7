//! Logs, metrics and traces through the public API.
#![cfg(test)]
