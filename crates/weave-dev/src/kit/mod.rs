//! Tests of agents, over real mutual TLS on loopback. It needs the feature `kit`.
//!
//! ```
//! use weave::prelude::*;
//! use weave_dev::kit::{self, Cluster};
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! # let shout = Capability::new("shout", |_, text: String| async move { Ok(text.to_uppercase()) });
//! let cluster = Cluster::start([kit::agent("crier")?.capability(shout)]).await?;
//! let answer: String = cluster.caller("tester")?.call("crier", "shout", "hello").await?;
//! assert_eq!(answer, "HELLO");
//! # Ok(()) }
//! ```

mod cluster;
mod error;
mod fault;
mod history;
mod link;
mod network;
mod policy;
mod recorder;
mod relay;
mod trust;

pub use cluster::Cluster;
pub use error::KitError;
pub use fault::Fault;
pub use link::Link;
pub use policy::{Policy, Question};
pub use recorder::{Recorded, Recorder};
use serde_json::json;
use weave::{Agent, ConfigError};

const DEFAULT_DOMAIN: &str = "example.org";

/// An agent of `example.org` whose policy allows everything, to stand in for a peer of the one under test.
pub fn agent(name: &str) -> Result<Agent, ConfigError> {
    Agent::from_value(json!({
        "agent": {"name": name, "trust_domain": DEFAULT_DOMAIN, "environment": "development"},
        "authorization": {"provider": "allow-all"},
    }))
}
