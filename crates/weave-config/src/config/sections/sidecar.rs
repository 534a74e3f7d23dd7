//! `sidecar`: the agent that `weave sidecar` stands in front of.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use weave_a2a::AgentSkill;
use weave_agent::{AuditLevel, StartError};
use weave_client::plain_http::listening_address;
use weave_id::PeerPattern;
use weave_sidecar::{Skill, Upstream, check_skills};

use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    value::{Parsed, Seconds, choice, section},
};

choice!(Level { Debug = "debug", Info = "info", Warning = "warning", Error = "error" });

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Sidecar {
    /// Where the agent's card is: plain HTTP on loopback, such as `http://127.0.0.1:9999`. Required, or `mcp_server`.
    upstream: Option<Parsed<Upstream>>,
    /// The entry of `ai.mcp_servers` to stand in front of, in place of an agent. Each tool is a skill.
    pub(crate) mcp_server: Option<String>,
    /// The loopback address, such as 127.0.0.1:9998, that takes the agent's calls to its peers. Default: none.
    egress: Option<String>,
    /// Refuses those calls unless they hand back the token of a running task. Default: true.
    require_token: Option<bool>,
    /// The only skills to offer. Default: those on the agent's card.
    #[serde(deserialize_with = "listed")]
    skills: Option<Vec<Declaration>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section with `id`")]
struct Declaration {
    /// The skill's ID, which is policy's `action`.
    id: String,
    /// Replaces the one on the agent's card.
    description: Option<String>,
    /// Admits only callers that fit one of these peer patterns. Default: whom policy allows.
    #[serde(default, deserialize_with = "listed")]
    peers: Option<Vec<Parsed<PeerPattern>>>,
    /// Makes it the skill of a message that names none. Default: only if it is the only one.
    default: Option<bool>,
    /// The level of its audit records. Default: info.
    audit_level: Option<Level>,
    /// Fails a task that runs longer, and cancels it at the agent.
    timeout_seconds: Option<Seconds>,
}

impl Sidecar {
    pub(crate) fn upstream(&self) -> Checked<Upstream> {
        let Some(Parsed(upstream)) = self.upstream.clone() else {
            return Err(Problem::new("sidecar.upstream", "this key is required"));
        };
        let upstream = self.egress()?.into_iter().fold(upstream, Upstream::egress);
        let upstream = self.rules()?.into_iter().fold(upstream, Upstream::skill);
        Ok(self.require_token.into_iter().fold(upstream, Upstream::require_token))
    }

    pub(crate) fn rules(&self) -> Checked<Vec<Skill>> {
        let mut skills = Vec::new();
        for (index, declared) in self.declared().enumerate() {
            skills.push(declared.skill());
            let problem = match check_skills(&skills) {
                Ok(()) => continue,
                Err(StartError::InvalidCapability { problem, .. }) => problem,
                Err(_) => format!("`{}` is declared twice", declared.id),
            };
            return Err(Problem::new(format!("sidecar.skills.{index}"), problem));
        }
        Ok(skills)
    }

    pub(crate) fn egress(&self) -> Checked<Option<SocketAddr>> {
        let parse = |text: &String| {
            listening_address(text).filter(|address| address.ip().is_loopback()).ok_or_else(|| {
                let rule = "must be a loopback address and port such as 127.0.0.1:9998, since whoever \
                    reaches it borrows this identity";
                Problem::new("sidecar.egress", rule)
            })
        };
        self.egress.as_ref().map(parse).transpose()
    }

    pub(crate) fn skill_ids(&self) -> Vec<String> {
        self.declared().map(|declared| declared.id.clone()).collect()
    }

    /// The skills as the card will list them, as far as that is known without the upstream.
    pub(crate) fn skills(&self) -> impl Iterator<Item = AgentSkill> {
        self.declared().map(|Declaration { id, description, .. }| {
            let mut skill = AgentSkill::default();
            (skill.id, skill.name, skill.tags) = (id.clone(), id.clone(), vec![id.clone()]);
            skill.description.clone_from(description.as_ref().filter(|text| !text.is_empty()).unwrap_or(id));
            skill
        })
    }

    pub(super) fn validate(
        &self,
        server: SocketAddr,
        has_capabilities: bool,
        ai: Option<&super::ai::Ai>,
    ) -> Checked {
        let upstream = match &self.mcp_server {
            Some(_) => {
                let keys = [("upstream", self.upstream.is_some()), ("egress", self.egress.is_some())];
                refuse_unused("sidecar", &keys, "with `mcp_server`")?;
                self.rules().map(|_| None)?
            }
            None => Some(self.upstream()?.address()),
        };
        let egress = self.egress()?;
        match ai {
            Some(ai) => ai.validate_for_sidecar(self.mcp_server.as_deref(), egress.is_some())?,
            None if upstream.is_none() => {
                return Err(Problem::new("sidecar.mcp_server", "must name an entry of `ai.mcp_servers`"));
            }
            None => {}
        }
        let capabilities = [("capabilities", has_capabilities)];
        refuse_unused("agent", &capabilities, "in a sidecar, which has no code; use `sidecar.skills`")?;
        let token = [("require_token", self.require_token.is_some() && egress.is_none())];
        refuse_unused("sidecar", &token, "without `sidecar.egress`")?;

        let is_servers = |address: SocketAddr| {
            address.port() == server.port() && (server.ip().is_unspecified() || server.ip() == address.ip())
        };
        if upstream.is_some_and(is_servers) {
            return Err(Problem::new("sidecar.upstream", "must have another port than `server.port`"));
        }
        if egress.is_some_and(|egress| egress.port() != 0 && (Some(egress) == upstream || is_servers(egress)))
        {
            let rule = "must have another port than `sidecar.upstream` and `server.port`";
            return Err(Problem::new("sidecar.egress", rule));
        }
        // Read as if they were absent, these would open what they seem to close.
        if self.skills.as_ref().is_some_and(Vec::is_empty) {
            let rule = "must not be empty; remove the key to offer the skills on the agent's card";
            return Err(Problem::new("sidecar.skills", rule));
        }
        match self.declared().position(|declared| declared.peers.as_ref().is_some_and(Vec::is_empty)) {
            Some(index) => {
                let rule = "must not be empty; remove the key to admit whom policy allows";
                Err(Problem::new(format!("sidecar.skills.{index}.peers"), rule))
            }
            None => Ok(()),
        }
    }

    fn declared(&self) -> impl Iterator<Item = &Declaration> {
        self.skills.iter().flatten()
    }
}

impl Declaration {
    fn skill(&self) -> Skill {
        let skill = Skill::new(&self.id).audit(match self.audit_level.unwrap_or(Level::Info) {
            Level::Debug => AuditLevel::Debug,
            Level::Info => AuditLevel::Info,
            Level::Warning => AuditLevel::Warning,
            Level::Error => AuditLevel::Error,
        });
        let skill = self.description.iter().fold(skill, Skill::description);
        let skill = self.peers.iter().flatten().map(|pattern| pattern.0.clone()).fold(skill, Skill::peer);
        let skill = self.timeout_seconds.map(|limit| limit.0).into_iter().fold(skill, Skill::timeout);
        if self.default == Some(true) { skill.as_default() } else { skill }
    }
}

/// A list whose members were all commented out is empty, not absent.
fn listed<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Option::deserialize(deserializer).map(|list| Some(list.unwrap_or_default()))
}

/// A section whose keys were all commented out lacks its upstream.
pub(super) fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Sidecar>, D::Error> {
    section(deserializer).map(Some)
}
