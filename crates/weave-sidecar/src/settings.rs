//! What the operator says about the agent behind a sidecar.

use std::{net::SocketAddr, str::FromStr, sync::Arc, time::Duration};

use reqwest::Url;
use weave_agent::{StartError, worker::MAX_SKILL_BYTES};
use weave_authz::AuditLevel;
use weave_client::{
    OWN_METHODS,
    proxy::{Route, Routes},
};
use weave_guard::{ANY_SKILL, SkillRule};
use weave_id::PeerPattern;

pub(crate) const NAME_RULE: &str =
    "a skill's ID has 1 to 64 bytes, no control character, and is not the name of an operation";
/// These are actions too, so policy could not tell a skill of the same name from them.
const OPERATIONS: [&str; 11] = [
    ANY_SKILL,
    "SendStreamingMessage",
    "GetTask",
    "ListTasks",
    "CancelTask",
    "SubscribeToTask",
    "CreateTaskPushNotificationConfig",
    "GetTaskPushNotificationConfig",
    "ListTaskPushNotificationConfigs",
    "DeleteTaskPushNotificationConfig",
    "GetExtendedAgentCard",
];

/// The agent behind a sidecar. Give it to [`SidecarBuilder::upstream`](crate::SidecarBuilder::upstream).
#[derive(Debug, Clone)]
#[must_use]
pub struct Upstream {
    pub(crate) url: Url,
    address: SocketAddr,
    pub(crate) skills: Vec<Skill>,
    pub(crate) egress: Option<SocketAddr>,
    pub(crate) require_token: bool,
    pub(crate) routes: Routes,
}

/// One of the upstream's skills, with the rules for who may ask.
#[derive(Debug, Clone)]
#[must_use]
pub struct Skill {
    pub(crate) rule: SkillRule,
    pub(crate) description: String,
    pub(crate) is_default: bool,
    pub(crate) timeout: Option<Duration>,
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
    /// The port for the upstream's calls cannot be opened.
    #[error(
        "cannot take the upstream's calls at {0}: {1}; free the port, or set another in `sidecar.egress`"
    )]
    Egress(SocketAddr, std::io::Error),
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
        let address =
            (weave_client::plain_http::loopback_of(&url).ok_or(UpstreamError::NotLoopback)?, port).into();
        Ok(Self {
            url,
            address,
            skills: Vec::new(),
            egress: None,
            require_token: true,
            routes: Routes::default(),
        })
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

    /// Also serves this route at the [egress](Self::egress), such as one for models or tools.
    pub fn route(mut self, route: Arc<dyn Route>) -> Self {
        self.routes.add(route);
        self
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

    pub(crate) fn interface_trouble(&self, error: &weave_a2a::Error) -> String {
        format!("cannot call the interface on the card of the agent at {}: {error}", self.url)
    }

    pub(crate) fn trouble(&self, why: &str) -> String {
        format!("cannot use the card of the agent at {}: {why}", self.url)
    }

    /// Checks the skills, as a start does.
    pub fn check(&self) -> Result<(), StartError> {
        check_skills(&self.skills)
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
        let rule = SkillRule { name: id.into(), peers: Vec::new(), audit_level: AuditLevel::default() };
        Self { rule, description: String::new(), is_default: false, timeout: None }
    }

    pub(crate) fn id(&self) -> &str {
        &self.rule.name
    }

    /// Says what it does, in place of the upstream's card.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.description = description.into();
        self
    }

    /// Admits only callers that fit this pattern or another one given. Policy must allow them too.
    pub fn peer(mut self, pattern: PeerPattern) -> Self {
        self.rule.peers.push(pattern);
        self
    }

    /// Sets the level of its audit records.
    pub fn audit(mut self, level: AuditLevel) -> Self {
        self.rule.audit_level = level;
        self
    }

    /// Makes it the one that a message asks for when it names none.
    pub fn as_default(mut self) -> Self {
        self.is_default = true;
        self
    }

    /// Fails a task that has not ended after this long, and cancels it at the upstream.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

/// Checks the skills that a sidecar is to offer, as a start does.
pub fn check_skills(skills: &[Skill]) -> Result<(), StartError> {
    for (index, skill) in skills.iter().enumerate() {
        let invalid = |problem: String| StartError::invalid_capability(skill.id(), problem);
        if !is_skill_name(skill.id()) {
            return Err(invalid(NAME_RULE.into()));
        }
        for earlier in &skills[..index] {
            if earlier.id() == skill.id() {
                return Err(StartError::DuplicateCapability(skill.id().into()));
            }
            if earlier.is_default && skill.is_default {
                return Err(invalid(format!("`{}` is the default already", earlier.id())));
            }
        }
    }
    Ok(())
}

pub(crate) fn is_skill_name(name: &str) -> bool {
    (1..=MAX_SKILL_BYTES).contains(&name.len())
        && !name.contains(char::is_control)
        && !OPERATIONS.iter().chain(OWN_METHODS).any(|operation| *operation == name)
}
