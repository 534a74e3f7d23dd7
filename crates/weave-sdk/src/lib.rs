//! Zero-trust agents: SPIFFE identity, Rego policy and A2A in one crate.
