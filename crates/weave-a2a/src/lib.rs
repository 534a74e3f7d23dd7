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

mod activation;
mod body;
mod card;
mod client;
mod custom;
mod error;
mod extension;
#[cfg(feature = "grpc")]
mod grpc;
mod handler;
mod id_rule;
mod ironbook;
mod json;
mod jsonrpc;
mod model;
mod rest;
mod server;
mod sse;
mod trace;
mod v0_3;
mod validate;
mod values;
mod wire;

pub use activation::Activation;
pub use async_trait::async_trait;
pub use body::Body;
pub use card::*;
pub use client::{Binding, Client, HttpClient, InterfacePort, Patience, Remote, RemoteSettings, Repeat};
pub use custom::CustomRequest;
pub use error::{BoxError, Error, ErrorKind};
pub use extension::*;
pub use handler::{Call, EventStream, Handler, Request, Response};
pub use ironbook::{IRONBOOK_EXTENSION, IronBookData, IronBookDataError};
pub use model::*;
pub use server::Server;
pub use trace::{SpanId, TraceContext, TraceId};
pub use wire::{CARD_PATH, TRACE_ID_EXTENSION, WEAVE_EXTENSION};
