//! SPIFFE identity providers and the SVID verifier.
