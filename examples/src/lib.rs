//! The reference agent and small examples of Weave.
