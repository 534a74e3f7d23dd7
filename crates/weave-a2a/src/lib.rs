//! The A2A protocol: types, one handler trait, bindings and a client.
