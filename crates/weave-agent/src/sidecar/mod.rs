//! The guard in front of an agent that knows nothing of it.
