//! Tests of the configuration, the macro and the configured agent.
#![cfg(test)]
