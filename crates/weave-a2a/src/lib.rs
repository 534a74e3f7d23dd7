//! The A2A protocol: its types, one [`Handler`] trait, a [`Server`] and a [`Client`].
//!
//! The crate opens no socket. A server turns HTTP requests into calls of a handler; a [`Remote`] is a
//! handler that turns calls into HTTP requests.
//!
//! ```
//! use weave_a2a::{Call, Client, Error, Handler, Message, Reply, Request, Response, async_trait};
//!
//! struct Shout;
//!
//! #[async_trait]
//! impl Handler<()> for Shout {
//!     async fn handle(&self, _: Call<()>, request: Request) -> Result<Response, Error> {
//!         match request {
//!             Request::SendMessage(send) => {
//!                 Ok(Response::Reply(Reply::Message(Message::agent(send.message.text().to_uppercase()))))
//!             }
//!             other => Err(Error::unsupported(&other)),
//!         }
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! let reply = Client::new(Shout).send_message(Message::user("hello")).await?;
//! assert_eq!(reply.output(), "HELLO");
//! # Ok(()) }
//! ```

mod client;
mod error;
mod handler;
mod json;
mod jsonrpc;
mod model;
mod server;
mod sse;
mod validate;
mod wire;

pub use async_trait::async_trait;
pub use client::{Client, HttpClient, Remote, RemoteSettings, Repeat};
pub use error::{Error, ErrorKind};
pub use handler::{Call, EventStream, Handler, Request, Response};
pub use model::*;
pub use server::Server;
pub use wire::{Body, BoxError, CARD_PATH, WEAVE_EXTENSION};
