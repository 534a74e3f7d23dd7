//! The Model Context Protocol, both ways.

mod client;
mod content;
mod gateway;
#[expect(dead_code, reason = "the server does not use it yet")]
mod message;
#[expect(dead_code, reason = "the server does not use it yet")]
mod relay;
mod source;

pub use self::{client::McpServer, gateway::McpGateway};

const MAX_MESSAGE_BYTES: usize = 4 << 20;
