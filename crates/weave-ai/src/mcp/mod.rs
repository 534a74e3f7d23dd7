//! The Model Context Protocol, both ways.

mod client;
mod content;
mod gateway;
mod http;
#[expect(dead_code, reason = "the client and the server do not use it yet")]
mod message;

pub use self::{client::McpServer, gateway::McpGateway};

const MAX_MESSAGE_BYTES: usize = 4 << 20;
