//! HTTP over mutual TLS between SPIFFE identities.
//!
//! A [`Listener`] hands each request to a handler together with the verified caller. A [`Transport`] calls
//! a peer by its SPIFFE ID, finding it through a [`Resolver`]. At both ends a connection lasts only as long
//! as the trust behind it: it is cut when a certificate expires, a bundle goes or our identity is withdrawn.
//!
#![doc = concat!("```\n", include_str!("../examples/hello_mtls.rs"), "```")]

mod activity;
mod address;
mod client;
mod limits;
mod local;
mod resolve;
mod server;
mod serving;
mod socket;
mod tls;
mod trust;
mod watch;
mod web;

pub use address::{Address, AddressError};
/// For implementing [`Resolver`].
pub use async_trait::async_trait;
pub use client::{
    AfterLostTry, CircuitState, ClientSettings, Repeat, ResponseBody, Transport, TransportError,
};
pub use local::LocalListener;
pub use resolve::{Directory, DnsTemplate, ResolveError, Resolver, TemplateError};
pub use server::{Listener, Server, ServerSettings, SharedPort, Switchboard};
pub use serving::{LocalLimits, LocalServer};
pub use watch::{Handshake, HandshakeWatcher};
pub use web::{WebListener, network_of};
