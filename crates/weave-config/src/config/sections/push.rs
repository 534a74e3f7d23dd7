//! `push`: where callers may point webhooks.

use std::{net::IpAddr, str::FromStr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::PushSettings;

use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    value::Parsed,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Push {
    /// Whether the agent takes webhooks. Default: true.
    enabled: Option<bool>,
    /// Only these hosts; `*.example.org` stands for its subdomains. Default: any public host.
    #[serde(deserialize_with = "listed")]
    allowed_hosts: Option<Vec<Parsed<Host>>>,
    /// Addresses or networks, such as 10.0.0.0/8, allowed beside public ones and also over plain HTTP.
    allowed_networks: Option<Vec<Parsed<Network>>>,
}

struct Host(String);

struct Network(IpNet);

impl Push {
    pub(crate) fn settings(&self) -> Option<PushSettings> {
        let mut settings = PushSettings::default();
        for Parsed(Host(host)) in self.allowed_hosts.iter().flatten() {
            settings = settings.allow_host(host);
        }
        for Parsed(Network(network)) in self.allowed_networks.iter().flatten() {
            settings = settings.allow_network(network.addr(), network.prefix_len());
        }
        self.is_enabled().then_some(settings)
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }

    pub(super) fn validate(&self) -> Checked {
        if !self.is_enabled() {
            let keys = [
                ("allowed_hosts", self.allowed_hosts.is_some()),
                ("allowed_networks", self.allowed_networks.is_some()),
            ];
            return refuse_unused("push", &keys, "with `enabled: false`");
        }
        if self.allowed_hosts.as_ref().is_some_and(Vec::is_empty) {
            let advice = "is empty; leave it out to allow every public host, or set `push.enabled: false`";
            return Err(Problem::new("push.allowed_hosts", advice));
        }
        Ok(())
    }
}

/// Hosts that were all commented out are an empty list, not leave to post anywhere.
fn listed<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Parsed<Host>>>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or_default()))
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // As a URL spells it, since that is what it is compared with.
        if let Ok(IpAddr::V6(address)) = text.trim_matches(['[', ']']).parse() {
            return Ok(Self(format!("[{address}]")));
        }
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
        };
        if text.strip_prefix("*.").unwrap_or(text).trim_end_matches('.').split('.').all(is_label) {
            return Ok(Self(text.to_owned()));
        }
        Err(
            "must be a host in ASCII such as hooks.example.org or *.example.org, with no scheme, port or path",
        )
    }
}

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| "must be an IP address, or a network such as 10.0.0.0/8")
    }
}
