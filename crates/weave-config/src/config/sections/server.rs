//! `server`: where this agent listens, and what it takes from a caller.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
};

use http::Uri;
use schemars::JsonSchema;
use serde::Deserialize;
use weave_a2a::Binding;
use weave_agent::AgentBuilder;

use super::peers::Spoken;
use crate::config::{
    problem::{Checked, Problem},
    value::{Count, Parsed, Seconds, choice},
};

const DEFAULT_PORT: u16 = 8443;

// Every binding is served, so the two mean the same.
#[cfg(feature = "grpc")]
choice!(Protocol { A2a = "a2a", Grpc = "grpc" });
#[cfg(not(feature = "grpc"))]
choice!(Protocol { A2a = "a2a" } refuse { "grpc" => crate::config::problem::NEEDS_GRPC });

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Server {
    /// The IP address to listen on, or `localhost`. Default: 0.0.0.0.
    host: Option<Parsed<Host>>,
    /// 0 picks a free one. Default: 8443.
    port: Option<Count<0, 65_535>>,
    /// Either way, every binding is served on the one port.
    #[serde(rename = "protocol")]
    _protocol: Option<Protocol>,
    /// `https://host:port`, as the card gives it to callers.
    pub(crate) public_url: Option<String>,
    /// Adds to the card the members that A2A 0.3 clients need. Default: false.
    v0_3_card: Option<bool>,
    /// The bindings to list on the card, in order; `jsonrpc` must be one. All are served. Default: all.
    card_bindings: Option<Vec<Spoken>>,
    /// Also serves AgentVault's dialect. Default: false.
    agentvault: Option<bool>,
    /// The largest request body. Default: 4194304.
    max_body_bytes: Option<Count>,
    /// How long a request's body may take to arrive. Default: 10.
    request_timeout_seconds: Option<Seconds>,
    /// How long a stop waits for running tasks. Default: 30.
    graceful_shutdown_seconds: Option<Seconds<0>>,
}

pub(super) struct Host(pub(super) IpAddr);

impl Server {
    pub(crate) fn configure(&self, builder: AgentBuilder) -> AgentBuilder {
        let mut builder = builder
            .listen(self.address())
            .v0_3_card(self.v0_3_card.unwrap_or(false))
            .agentvault(self.agentvault.unwrap_or(false));
        if let Some(url) = &self.public_url {
            builder = builder.public_url(url);
        }
        if let Some(bindings) = self.card_bindings() {
            builder = builder.card_bindings(bindings);
        }
        if let Some(limit) = self.max_body_bytes {
            builder = builder.max_body_bytes(limit.size());
        }
        if let Some(timeout) = self.request_timeout_seconds {
            builder = builder.body_timeout(timeout.0);
        }
        if let Some(timeout) = self.graceful_shutdown_seconds {
            builder = builder.drain_timeout(timeout.0);
        }
        builder
    }

    pub(crate) fn card_bindings(&self) -> Option<Vec<Binding>> {
        Some(self.card_bindings.as_ref()?.iter().copied().map(Binding::from).collect())
    }

    /// Where the card says that the agent is.
    pub(crate) fn url(&self) -> String {
        match (&self.public_url, self.address()) {
            (Some(url), _) => url.trim_end_matches('/').to_owned(),
            (None, address) if address.ip().is_unspecified() => {
                format!("https://localhost:{}", address.port())
            }
            (None, address) => format!("https://{address}"),
        }
    }

    pub(super) fn validate(&self) -> Checked {
        let is_plain_https = |url: &str| {
            !url.contains(['@', '?', '#'])
                && url.parse::<Uri>().is_ok_and(|url| {
                    url.scheme_str() == Some("https")
                        && url.path() == "/"
                        && url.host().is_some_and(|host| !host.is_empty())
                })
        };
        if self.public_url.as_deref().is_some_and(|url| !is_plain_https(url)) {
            let rule = "must be like https://planner.internal:8443; TLS ends at the agent, so it has no path";
            return Err(Problem::new("server.public_url", rule));
        }
        if self.card_bindings().is_some_and(|bindings| !bindings.contains(&Binding::JsonRpc)) {
            let rule = "must include `jsonrpc`, which Weave's own operations use";
            return Err(Problem::new("server.card_bindings", rule));
        }
        Ok(())
    }

    pub(crate) fn address(&self) -> SocketAddr {
        let ip = self.host.as_ref().map_or(Ipv4Addr::UNSPECIFIED.into(), |Parsed(Host(ip))| *ip);
        SocketAddr::new(ip, self.port.map_or(DEFAULT_PORT, |port| port.0 as u16))
    }
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("localhost") {
            return Ok(Self(Ipv4Addr::LOCALHOST.into()));
        }
        let rule = "must be an IP address or `localhost`; the name that peers use is `server.public_url`";
        text.parse().map(Self).map_err(|_| rule)
    }
}
