//! Mutual TLS between SPIFFE identities: listener, pool, resolver, retry and breaker.
