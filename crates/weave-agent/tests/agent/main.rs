//! Agents calling each other over loopback TLS.
#![cfg(test)]
