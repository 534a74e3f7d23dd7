//! Development identities and a test kit for Weave; not for production.
