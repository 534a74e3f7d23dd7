//! The Model Context Protocol, both ways.

mod client;
mod content;
mod gateway;
mod http;

pub use self::{client::McpServer, gateway::McpGateway};

const MAX_MESSAGE_BYTES: usize = 4 << 20;
