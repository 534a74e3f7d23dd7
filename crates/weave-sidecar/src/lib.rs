//! The guard in front of an A2A agent that knows nothing of it.
//!
//! ```text
//! mTLS listener -> binding -> inbound guard -> task engine -> plain client -> the upstream, on loopback
//! ```
//!
//! Each task is the engine's own and mirrors one of the upstream's. So no ID that a caller names reaches the
//! upstream, and ownership, idempotency, resumption and webhooks are those of any agent.
//!
//! With a [`ToolUpstream`], the sidecar stands in front of tools instead, such as an MCP server's.
//!
//! ```no_run
//! # async fn start(builder: weave_agent::AgentBuilder) -> Result<(), Box<dyn std::error::Error>> {
//! use weave_sidecar::{SidecarBuilder, Skill, Upstream};
//!
//! let convert = Skill::new("convert").peer("spiffe://example.org/agent/*".parse()?);
//! builder.upstream(Upstream::new("http://127.0.0.1:9999")?.skill(convert)).run().await?;
//! # Ok(()) }
//! ```

mod builder;
mod client;
mod egress;
mod errors;
mod feed;
mod forward;
mod offer;
mod owners;
mod relay;
mod settings;
mod tools;
mod worker;

pub use builder::{SidecarAgent, SidecarBuilder};
pub use settings::{Skill, Upstream, UpstreamError, check_skills};
pub use tools::ToolUpstream;
