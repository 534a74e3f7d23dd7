//! `agent`: who this agent is.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::AgentBuilder;
use weave_authz::AgentInfo;
use weave_id::{IdTemplate, ParseError, SpiffeId, TrustDomain};

use super::{capabilities::Declarations, external::refuse_reserved};
use crate::config::{
    problem::{Checked, Problem},
    value::{Parsed, choice},
};

const MAX_LABEL_BYTES: usize = 63;

choice!(Environment { Development = "development", Staging = "staging", Production = "production" });

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Agent {
    /// The agent's name: a lower-case letter, then those, digits and dashes.
    pub(crate) name: String,
    /// The SPIFFE trust domain, a lower-case DNS name such as example.org.
    trust_domain: String,
    /// Shown on the card. Default: the name.
    pub(crate) description: Option<String>,
    /// Shown on the card. Default: 1.0.0.
    pub(crate) version: Option<String>,
    /// Default: production, which refuses allow-all, mode disabled and audit off.
    environment: Option<Environment>,
    /// The path of an agent's ID, such as `/ns/agents/sa/{name}`. Default: `/agent/{name}`.
    id_template: Option<Parsed<IdTemplate>>,
    /// The ID that the SVID must have. Default: from `id_template`.
    #[schemars(with = "Option<String>")]
    spiffe_id: Option<SpiffeId>,
    /// Where the agent keeps its files. Default: `.weave/NAME`.
    data_dir: Option<PathBuf>,
    /// What the code must register, or the agent does not start.
    pub(crate) capabilities: Declarations,
}

/// How names map to IDs in our own trust domain.
#[derive(Clone)]
pub(crate) struct Naming {
    pub(crate) domain: TrustDomain,
    pub(crate) template: IdTemplate,
}

impl Naming {
    pub(crate) fn id(&self, name: &str) -> Result<SpiffeId, ParseError> {
        self.template.id(&self.domain, name)
    }
}

impl Agent {
    pub(crate) fn naming(&self, domain: &TrustDomain) -> Naming {
        let template = self.id_template.clone().map(|Parsed(template)| template).unwrap_or_default();
        Naming { domain: domain.clone(), template }
    }

    pub(crate) fn data_dir(&self, directory: &Path) -> PathBuf {
        directory.join(self.data_dir.clone().unwrap_or_else(|| Path::new(".weave").join(&self.name)))
    }

    pub(crate) fn info(&self) -> AgentInfo {
        AgentInfo::new(&self.name)
            .with_description(self.description.clone().unwrap_or_default())
            .with_capabilities(self.capabilities.names())
    }

    pub(crate) fn configure(&self, builder: AgentBuilder) -> AgentBuilder {
        let builder = self.description.iter().fold(builder, AgentBuilder::description);
        self.version.iter().fold(builder, AgentBuilder::version)
    }

    pub(super) fn is_production(&self) -> bool {
        self.environment.is_none_or(|environment| environment == Environment::Production)
    }

    pub(super) fn validate(&self) -> Checked<SpiffeId> {
        for (key, value) in [("agent.name", &self.name), ("agent.trust_domain", &self.trust_domain)] {
            if value.is_empty() {
                return Err(Problem::new(key, "this key is required"));
            }
        }
        if !is_name(&self.name, '-') {
            let rule = "must start with a lower-case letter and have only those, digits and dashes";
            return Err(Problem::new("agent.name", rule));
        }
        self.capabilities.validate()?;

        let domain = self.domain()?;
        refuse_reserved("agent.trust_domain", &domain)?;
        match &self.spiffe_id {
            None => self.naming(&domain).id(&self.name).map_err(|error| Problem::new("agent.name", error)),
            Some(id) if *id.trust_domain() == domain && !id.path().is_empty() => Ok(id.clone()),
            Some(_) => {
                Err(Problem::new("agent.spiffe_id", format!("must be a path under spiffe://{domain}/")))
            }
        }
    }

    fn domain(&self) -> Checked<TrustDomain> {
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.trim_matches('-') == label
                && label.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
        };
        let rule = "must be a lower-case DNS name such as example.org, with labels of at most 63 characters";
        let domain = self.trust_domain.parse().ok().filter(|_| self.trust_domain.split('.').all(is_label));
        domain.ok_or_else(|| Problem::new("agent.trust_domain", rule))
    }
}

pub(super) fn is_name(text: &str, joiner: char) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == joiner)
}
