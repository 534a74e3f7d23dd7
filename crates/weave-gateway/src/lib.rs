//! Lets people call agents. A gateway checks a person's OAuth access token, and calls the agent with a signed link
//! that names them. The token goes no further. An agent that must act for the person at an outside service shows its
//! chain to the gateway, which [exchanges](ExchangeSettings) the token for one that only that service takes.
//!
//! A gateway is an agent with one more port. Most programs give it a `gateway` section and run `weave gateway`.
//!
//! ```no_run
//! use weave_gateway::{Gateway, GatewaySettings, IssuerSettings};
//!
//! # async fn run(builder: weave_agent::AgentBuilder) -> Result<(), Box<dyn std::error::Error>> {
//! let corp = IssuerSettings::new("corp", "https://login.example.org", "weave");
//! let gateway = Gateway::bind(GatewaySettings::new("127.0.0.1:8444".parse()?, [corp])).await?;
//! println!("people call {}", gateway.url());
//! let agent = gateway.serve_on(builder).start().await?;
//! # Ok(()) }
//! ```

mod audit;
mod card;
#[cfg(feature = "console")]
mod console;
mod error;
mod exchange;
mod forward;
mod gateway;
mod inbox;
pub mod oauth;
mod reply;
mod resources;
mod routes;
mod settings;
mod tls;
mod token;
mod vault;

pub use error::Error;
pub use gateway::{Gateway, GatewayAgent};
pub use settings::{AudienceSettings, ExchangeSettings, GatewaySettings, IssuerSettings};
pub use tls::Tls;
