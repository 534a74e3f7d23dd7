//! A sidecar from its configuration.
