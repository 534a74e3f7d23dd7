//! Models and tools for a capability. Whatever a model is asked, and whatever it chooses to call, passes policy.
//!
//! ```
//! use weave::{ai::Ai, prelude::*};
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! # let port = std::net::TcpListener::bind("127.0.0.1:0")?;
//! # let provider = weave::ai::Provider::new("local", weave::ai::Protocol::OpenAi, format!("http://{}", port.local_addr()?));
//! # let config = serde_json::json!({"name": "guide", "trust_domain": "example.org", "authorization": {
//! #     "rules": [{"callers": ["spiffe://example.org/**"], "direction": "inbound"}],
//! # }});
//! let ask = Capability::new("ask", |ctx: Context, question: String| async move {
//!     Ok(ctx.ai(question).tools(Tools::default().tag("weather")).await?.value)
//! });
//! let models = Ai::default().provider(provider)?.model("local/small")?;
//! let agent = Agent::from_value(config)?.provide(models).capability(ask);
//!
//! // This agent's policy allows no outbound call, so the model is never asked.
//! let cluster = weave_dev::kit::Cluster::start([agent]).await?;
//! let answer = cluster.caller("ada")?.call::<_, String>("guide", "ask", "Will it rain?").await;
//! assert!(answer.is_err_and(|error| error.to_string().contains("denied")));
//! # Ok(()) }
//! ```

mod answer;
mod call;
mod context;
mod demands;
mod dialogue;
mod error;
mod fault;
mod journal;
mod mask;
#[cfg(feature = "mcp")]
mod mcp;
mod model;
mod model_route;
mod provider;
mod realtime;
mod routes;
mod schema;
mod settings;
mod tools;
mod trace;
mod typed;
mod video;
mod web;

/// For implementing [`ToolServer`].
pub use async_trait::async_trait;

#[cfg(feature = "mcp")]
pub use self::mcp::{McpGateway, McpRoute, McpServer};
pub use self::{
    answer::{Answer, Incomplete, Usage},
    call::ModelCall,
    context::AiContext,
    error::{AiError, AiErrorKind},
    provider::{Protocol, Provider},
    settings::{
        Ai, Eagerness, Price, SemanticVad, ServerVad, Session, ToolServer, Tools, TurnDetection,
        VideoSettings,
    },
    trace::{Limit, ToolCall, Trace},
    video::{Video, VideoCall},
};
