//! Models and tools for a capability. Whatever a model is asked, and whatever it chooses to call, passes policy.
//!
//! ```no_run
//! use weave_agent::{AgentBuilder, Capability, Context};
//! use weave_ai::{Ai, AiContext, Tools};
//!
//! # fn example(builder: AgentBuilder) -> Result<AgentBuilder, weave_ai::AiError> {
//! let ask = Capability::new("ask", |ctx: Context, question: String| async move {
//!     Ok(ctx.ai(question).tools(Tools::default().tag("weather")).await?.value)
//! });
//! Ok(builder.provide(Ai::default().model("openai/gpt-4o-mini")?).capability(ask))
//! # }
//! ```

mod answer;
mod call;
mod context;
mod dialogue;
mod error;
mod journal;
mod mask;
#[cfg(feature = "mcp")]
mod mcp;
mod model;
mod provider;
mod realtime;
mod schema;
mod settings;
mod tools;
mod typed;
mod video;
mod web;

#[cfg(feature = "mcp")]
pub use self::mcp::{McpGateway, McpServer};
pub use self::{
    answer::{Answer, Usage},
    call::ModelCall,
    context::AiContext,
    error::{AiError, AiErrorKind},
    model::Price,
    provider::{Protocol, Provider},
    realtime::{Eagerness, SemanticVad, ServerVad, Session, TurnDetection},
    settings::Ai,
    tools::{Limit, ToolCall, ToolServer, Tools, Trace},
    video::{Video, VideoCall, VideoSettings},
};
