//! The Weave agent: capabilities, the two policy guards and the lifecycle.
