//! `observability.metrics`: metrics and probes.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{
    problem::{Checked, Problem},
    sections::server::Host,
    value::{Count, Parsed},
};

const SECTION: &str = "observability.metrics";
const DEFAULT_PORT: u16 = 9090;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
pub(crate) struct Metrics {
    /// Default: true, if the section is there.
    enabled: Option<bool>,
    /// The IP address to listen on in plain HTTP, or `localhost`. Default: 127.0.0.1.
    host: Option<Parsed<Host>>,
    /// 0 picks a free one. Default: 9090.
    port: Option<Count<0, 65_535>>,
    /// How many callers, and how many callees, are named in labels. Default: 100.
    #[cfg_attr(not(feature = "prometheus"), expect(dead_code, reason = "the section is refused"))]
    max_peers: Option<Count<0, 1000>>,
}

impl Metrics {
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        let ip = self.host.as_ref().map_or(Ipv4Addr::LOCALHOST.into(), |Parsed(Host(ip))| *ip);
        let port = self.port.map_or(DEFAULT_PORT, |port| port.0 as u16);
        self.enabled.unwrap_or(true).then_some(SocketAddr::new(ip, port))
    }

    #[cfg(feature = "prometheus")]
    pub(crate) fn max_peers(section: Option<&Self>) -> usize {
        section.and_then(|section| section.max_peers).map_or(100, Count::size)
    }

    pub(crate) fn validate(&self, server: SocketAddr) -> Checked {
        let Some(own) = self.address() else { return Ok(()) };
        if !cfg!(feature = "prometheus") {
            return Err(Problem::needs_feature(SECTION, "prometheus"));
        }
        let is_same_host =
            own.ip() == server.ip() || own.ip().is_unspecified() || server.ip().is_unspecified();
        if is_same_host && own.port() == server.port() && own.port() != 0 {
            return Err(Problem::new(format!("{SECTION}.port"), "must differ from `server.port`"));
        }
        Ok(())
    }

    /// Why `address` cannot be bound, under the key that would mend it.
    pub(crate) fn unusable(address: SocketAddr, error: &io::Error) -> Problem {
        let (key, advice) = match error.kind() {
            io::ErrorKind::AddrInUse => {
                ("port", "each process needs a port of its own, and 0 picks a free one")
            }
            io::ErrorKind::PermissionDenied => ("port", "a port below 1024 needs privileges"),
            _ => ("host", "it must be an address of this machine"),
        };
        Problem::new(format!("{SECTION}.{key}"), format!("cannot listen on {address}: {error}; {advice}"))
    }
}
