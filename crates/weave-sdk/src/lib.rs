//! Agents that do not trust each other: every call carries a SPIFFE identity over mutual TLS, passes policy at
//! both ends and speaks A2A.
//!
//! ```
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
//! async fn serve() -> Result<()> {
//!     Agent::from_file("weave.yaml")?.capabilities(Greeter).run().await
//! }
//! # #[tokio::main] async fn main() -> Result<()> {
//! # let (ca, folder) = (weave_dev::DevCa::new("example.org".parse()?)?, tempfile::tempdir()?);
//! # let provider = ca.identity(&"spiffe://example.org/agent/greeter".parse()?)?.1;
//! # let agent = Agent::from_value(serde_json::json!({
//! #     "agent": {"name": "greeter", "trust_domain": "example.org", "data_dir": folder.path()},
//! #     "authorization": {"rules": [{"callers": ["spiffe://example.org/**"]}]},
//! #     "server": {"host": "127.0.0.1", "port": 0},
//! # }))?;
//! # let agent = agent.identity_provider(std::sync::Arc::new(provider)).capabilities(Greeter).start().await?;
//! # assert_eq!(agent.call::<_, String>("greeter", "greet", "Ada").await?, "Hello, Ada");
//! # Ok(()) }
//! ```
//!
//! The features `grpc`, `rego` (embedded policy), `opa` (remote policy), `workload-api`, `sqlite`, `postgres`,
//! `prometheus`, `otlp`, `console` and `ai` are on by default.

pub use weave_a2a as a2a;
/// For implementing a provider.
pub use weave_a2a::async_trait;
pub use weave_agent::{
    Approval, ApprovalAnswer, AuditLevel, CallError, Capabilities, Capability, Context, Decision, Error,
    Handoff, NoInput, Node, Result, RetryPolicy, RunningAgent, Scope, User, Workflow, mesh::RunningMesh,
};
#[cfg(feature = "ai")]
pub use weave_ai as ai;
pub use weave_authz as authz;
pub use weave_client as client;
pub use weave_config::{Agent, Config, ConfigError, Diagnosis, DiagnosisStatus, Mesh, SetupError, read_logs};
pub use weave_gateway as gateway;
pub use weave_guard as guard;
pub use weave_hub as hub;
pub use weave_id as id;
pub use weave_identity as identity;
pub use weave_macros::{capabilities, capability};
pub use weave_tasks as tasks;
pub use weave_telemetry as telemetry;
pub use weave_transport as transport;

/// An agent that is built in code, with the authorities for its handoffs and its form as a sidecar.
pub mod agent {
    pub use weave_agent::*;
    pub use weave_handoff::{BuiltinAuthority, HostedAuthority, HostedError};
    pub use weave_sidecar as sidecar;
}

/// What a program that writes an agent needs.
pub mod prelude {
    #[cfg(feature = "ai")]
    pub use crate::ai::{AiContext, Tools};
    pub use crate::{
        Agent, Approval, ApprovalAnswer, AuditLevel, CallError, Capabilities, Capability, Config, Context,
        Decision, Error, Handoff, Mesh, NoInput, Node, Result, RetryPolicy, RunningAgent, Scope, Workflow,
        a2a::{Artifact, Message, Part},
        capabilities, capability,
        id::SpiffeId,
    };
}
