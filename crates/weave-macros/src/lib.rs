//! The #[capabilities] attribute for Weave agents.
