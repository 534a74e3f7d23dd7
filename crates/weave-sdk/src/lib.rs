//! Agents that do not trust each other: every call carries a SPIFFE identity over mutual TLS, passes policy at
//! both ends and speaks A2A.
//!
//! ```no_run
//! use weave::prelude::*;
//!
//! struct Greeter;
//!
//! #[capabilities]
//! impl Greeter {
//!     /// Greets a person by name.
//!     #[capability(peer = "spiffe://example.org/agent/*")]
//!     async fn greet(&self, _: Context, name: String) -> Result<String> {
//!         Ok(format!("Hello, {name}"))
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     Agent::from_file("weave.yaml")?.capabilities(Greeter).run().await
//! }
//! ```
//!
//! The features `grpc`, `rego` (embedded policy), `opa` (remote policy), `workload-api`, `sqlite`, `postgres`,
//! `prometheus`, `otlp`, `console` and `ai` are on by default.

mod config;
mod configured;
mod error;
mod logs;
mod mesh;
#[cfg(feature = "prometheus")]
mod metrics;
#[cfg(feature = "otlp")]
mod spans;

pub use config::{Config, Finding, FindingStatus};
pub use configured::Agent;
pub use error::{ConfigError, SetupError};
pub use logs::read_logs;
pub use mesh::Mesh;
pub use weave_a2a as a2a;
pub use weave_agent as agent;
pub use weave_agent::{
    Approval, ApprovalAnswer, AuditLevel, CallError, Capabilities, Capability, Context, Decision, Error,
    Handoff, NoInput, Node, Result, RunningAgent, Scope, Workflow, mesh::RunningMesh,
};
#[cfg(feature = "ai")]
pub use weave_ai as ai;
pub use weave_authz as authz;
pub use weave_hub as hub;
pub use weave_id as id;
pub use weave_identity as identity;
pub use weave_macros::{capabilities, capability};
pub use weave_tasks as tasks;
pub use weave_telemetry as telemetry;
pub use weave_transport as transport;

/// What a program that writes an agent needs.
pub mod prelude {
    #[cfg(feature = "ai")]
    pub use crate::ai::{AiContext, Tools};
    pub use crate::{
        Agent, Approval, ApprovalAnswer, AuditLevel, CallError, Capabilities, Capability, Config, Context,
        Decision, Error, Handoff, Mesh, NoInput, Node, Result, RunningAgent, Scope, Workflow,
        a2a::{Artifact, Message, Part},
        capabilities, capability,
        id::SpiffeId,
    };
}
