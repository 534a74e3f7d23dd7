//! What the operator says about the agent behind a sidecar.

use std::{net::SocketAddr, str::FromStr, time::Duration};

use reqwest::Url;
use serde_json::Value;
use weave_authz::AuditLevel;
use weave_id::{PeerPattern, SpiffeId};

use super::{
    client::Loopback,
    offer::{NAME_RULE, is_skill_name, read_card},
};
use crate::{CapabilityInfo, StartError};

/// The agent behind a sidecar. Give it to [`AgentBuilder::upstream`](crate::AgentBuilder::upstream).
#[derive(Debug, Clone)]
#[must_use]
pub struct Upstream {
    pub(super) url: Url,
    address: SocketAddr,
    pub(crate) skills: Vec<Skill>,
    pub(crate) egress: Option<SocketAddr>,
    pub(crate) require_token: bool,
}

/// One of the upstream's skills, with the rules for who may ask.
#[derive(Debug, Clone)]
#[must_use]
pub struct Skill {
    pub(crate) info: CapabilityInfo,
    pub(super) timeout: Option<Duration>,
}

/// Why a sidecar cannot stand in front of that upstream.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UpstreamError {
    /// It is not a plain HTTP URL.
    #[error("must be a URL like http://127.0.0.1:9999, with no user, query or fragment")]
    Url,
    /// It is on another machine.
    #[error("must be on loopback (127.0.0.1, [::1] or localhost), since calls to it are not encrypted")]
    NotLoopback,
    /// The agent has capabilities or extensions in code too.
    #[error("an agent with an upstream can have no capabilities or extensions of its own")]
    OwnCode,
    /// Only an agent that is started by itself opens a way out.
    #[error("a sidecar with an egress address cannot be part of a mesh")]
    EgressInMesh,
    /// The port for the upstream's calls cannot be opened.
    #[error(
        "cannot take the upstream's calls at {0}: {1}; free the port, or set another in `sidecar.egress`"
    )]
    Egress(SocketAddr, std::io::Error),
    /// No HTTP client could be made.
    #[error("cannot make an HTTP client")]
    Client(#[source] weave_a2a::BoxError),
}

impl Upstream {
    /// The agent whose card is under `url`, which must be plain HTTP on loopback. It need not be running yet.
    pub fn new(url: &str) -> Result<Self, UpstreamError> {
        let url = Url::parse(url).map_err(|_| UpstreamError::Url)?;
        let has_extras = url.authority().contains('@') || url.query().or(url.fragment()).is_some();
        let port = url.port_or_known_default().filter(|port| *port != 0);
        let Some(port) = port.filter(|_| url.scheme() == "http" && !has_extras) else {
            return Err(UpstreamError::Url);
        };
        let address = (crate::direct::loopback_of(&url).ok_or(UpstreamError::NotLoopback)?, port).into();
        Ok(Self { url, address, skills: Vec::new(), egress: None, require_token: true })
    }

    /// Offers this skill. Once any is given, the rest of those on the upstream's card are not offered.
    pub fn skill(mut self, skill: Skill) -> Self {
        self.skills.push(skill);
        self
    }

    /// Takes the upstream's calls to other agents at this loopback address.
    pub fn egress(self, address: SocketAddr) -> Self {
        Self { egress: Some(address), ..self }
    }

    /// Whether its calls must hand back the token of a task, as they must by default. A call without one has no
    /// chain, and so none of the limits of the caller that caused it.
    pub fn require_token(self, require_token: bool) -> Self {
        Self { require_token, ..self }
    }

    /// Where it listens. `localhost` is given as 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Fetches its card and calls the interface there as `caller`. Says why a sidecar could not use it, if so.
    #[doc(hidden)]
    pub async fn probe(&self, caller: &SpiffeId) -> Result<(), String> {
        let loopback = Loopback::new(self.url.clone()).map_err(|error| error.to_string())?;
        let card = loopback.card().await.map_err(|why| self.trouble(&why))?;
        let (_, binding) = read_card(&card).map_err(|why| self.trouble(&why))?;
        loopback.try_interface(card, binding, caller).await.map_err(|error| self.interface_trouble(&error))
    }

    pub(super) fn interface_trouble(&self, error: &weave_a2a::Error) -> String {
        format!("cannot call the interface on the card of the agent at {}: {error}", self.url)
    }

    pub(super) fn trouble(&self, why: &str) -> String {
        format!("cannot use the card of the agent at {}: {why}", self.url)
    }

    /// Checks the skills, as a start does.
    pub fn check(&self) -> Result<(), StartError> {
        for (index, Skill { info, .. }) in self.skills.iter().enumerate() {
            let invalid =
                |problem: String| StartError::InvalidCapability { name: info.name().into(), problem };
            if !is_skill_name(info.name()) {
                return Err(invalid(NAME_RULE.into()));
            }
            for Skill { info: earlier, .. } in &self.skills[..index] {
                if earlier.name() == info.name() {
                    return Err(StartError::DuplicateCapability(info.name().into()));
                }
                if earlier.is_default && info.is_default {
                    return Err(invalid(format!("`{}` is the default already", earlier.name())));
                }
            }
        }
        Ok(())
    }
}

impl FromStr for Upstream {
    type Err = UpstreamError;

    fn from_str(url: &str) -> Result<Self, UpstreamError> {
        Self::new(url)
    }
}

impl Skill {
    /// The skill with this ID, open to whom policy allows.
    pub fn new(id: impl Into<String>) -> Self {
        Self { info: CapabilityInfo::new(id.into(), Value::Bool(true), Value::Bool(true)), timeout: None }
    }

    /// Says what it does, in place of the upstream's card.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.info.description = description.into();
        self
    }

    /// Admits only callers that fit this pattern or another one given. Policy must allow them too.
    pub fn peer(mut self, pattern: PeerPattern) -> Self {
        self.info.peers.push(pattern);
        self
    }

    /// Sets the level of its audit records.
    pub fn audit(mut self, level: AuditLevel) -> Self {
        self.info.audit_level = level;
        self
    }

    /// Makes it the one that a message asks for when it names none.
    pub fn as_default(mut self) -> Self {
        self.info.is_default = true;
        self
    }

    /// Fails a task that has not ended after this long, and cancels it at the upstream.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}
