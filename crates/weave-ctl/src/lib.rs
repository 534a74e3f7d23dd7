//! The weave command.
