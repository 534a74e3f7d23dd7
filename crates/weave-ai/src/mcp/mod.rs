//! The Model Context Protocol, both ways.

mod client;
mod content;
mod fleet;
mod message;
mod relay;
mod server;
mod source;

use self::relay::{Called, ServerTools};
pub use self::{
    client::McpServer,
    server::{McpGateway, McpRoute},
};

const MAX_MESSAGE_BYTES: usize = 4 << 20;
