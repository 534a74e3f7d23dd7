//! A checked configuration, and the providers that it describes.

#[cfg(feature = "rego")]
mod bundle_versions;
mod card;
mod diagnosis;
mod gateway;
mod hub_server;
mod member;
#[cfg(feature = "prometheus")]
mod metrics;
mod problem;
mod reach;
mod read;
mod reporting;
mod schema;
mod sections;
mod setup;
mod sidecar;
mod traces;
mod value;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use weave_agent::Roster;
use weave_id::{IdTemplate, SpiffeId};

pub use self::diagnosis::{Diagnosis, DiagnosisStatus};
pub(crate) use self::setup::Injected;
use self::{
    problem::Checked,
    read::Source,
    sections::{Naming, PolicyUse, Sections},
};
use crate::ConfigError;

/// An agent's settings, read and checked. Cheap to clone.
///
/// `WEAVE_SECTION__KEY` variables and `A2A_VALIDATION_MODE` override them, however they are given.
#[derive(Clone)]
pub struct Config {
    id: SpiffeId,
    naming: Naming,
    hub_id: Option<SpiffeId>,
    sections: Arc<Sections>,
    source: Arc<Source>,
}

impl Config {
    /// Reads a file: JSON or TOML if its name ends so, else YAML. Paths in it are relative to it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::validated(read::from_file(path.as_ref())?)
    }

    /// Takes the settings in the shape of a file. Paths are relative to the current directory.
    ///
    /// The commonest also have flat keys: `name`, `trust_domain`, `description`, `identity_provider`,
    /// `spiffe_endpoint`, `authz_provider`, `opa_endpoint`, `server_host` and `server_port`.
    pub fn from_value(value: serde_json::Value) -> Result<Self, ConfigError> {
        Self::validated(read::from_value(value)?)
    }

    /// Checks what reading does not, such as that the policy compiles, and gives warnings.
    ///
    /// It opens no socket and writes no file.
    pub fn check(&self) -> Result<Vec<String>, ConfigError> {
        let Sections { identity, authorization, peers, tasks, approvals, handoff, message_signing, .. } =
            &*self.sections;
        self.blamed(identity.prepare(&self.id, self.directory()))?;
        let of_policies = self.blamed(authorization.check(&self.policy_context(PolicyUse::Diagnose)))?;
        self.blamed(handoff.authority(self.directory()))?;

        let mut warnings = identity.warnings(self.id.trust_domain(), self.directory());
        warnings.extend(authorization.warnings());
        warnings.extend(of_policies);
        warnings.extend(self.blamed(self.review_rules(None))?);
        #[cfg(feature = "rego")]
        warnings.extend(handoff.warning(self.directory()));
        warnings.extend(peers.warnings(self.directory()));
        warnings.extend(tasks.warnings());
        warnings.extend(self.gateway_warning());
        let roster = self.roster();
        let may_be_agent = |name: &str| {
            self.hub_id.is_some() || roster.resolve(name).is_ok_and(|id| roster.peer_name(&id).is_some())
        };
        warnings.extend(self.sections.ai.iter().flat_map(|ai| ai.warnings(self.directory(), may_be_agent)));
        warnings.extend(approvals.webhook(self.directory()).err());
        warnings.extend(handoff.check_key(self.directory()).err());
        warnings.extend(message_signing.as_ref().and_then(|signing| signing.open(self.directory()).err()));
        Ok(warnings.into_iter().map(|warning| self.source.blame(warning).to_string()).collect())
    }

    /// The agent's name.
    pub fn name(&self) -> &str {
        &self.sections.agent.name
    }

    /// The ID that the agent's SVID must have.
    pub fn spiffe_id(&self) -> &SpiffeId {
        &self.id
    }

    /// How agents' names map to their IDs.
    pub fn id_template(&self) -> &IdTemplate {
        &self.naming.template
    }

    /// The `provider/model` that the agent asks, if it has one.
    #[cfg(feature = "ai")]
    pub fn model(&self) -> Option<&str> {
        self.sections.ai.as_ref()?.model.as_deref()
    }

    /// Where the agent keeps its files. It may not exist yet.
    pub fn data_dir(&self) -> PathBuf {
        self.sections.agent.data_dir(self.directory())
    }

    /// The patterns under `tasks.operators` and `tasks.payload_readers`.
    pub fn operators(&self) -> [Vec<weave_id::Principal>; 2] {
        self.sections.tasks.operators()
    }

    /// The patterns under `people.gateways`.
    pub fn gateways(&self) -> Vec<weave_id::PeerPattern> {
        self.sections.people.gateways()
    }

    /// Where metrics and probes are to be served, if at all. With port 0 a free one is picked at the start.
    pub fn metrics_addr(&self) -> Option<std::net::SocketAddr> {
        self.sections.observability.metrics.as_ref()?.address()
    }

    /// The names and standing of this agent and its peers.
    pub fn roster(&self) -> Roster {
        let Sections { agent, server, peers, standing, sidecar, .. } = &*self.sections;
        let own = agent.info().with_url(server.public_url.clone().unwrap_or_default());
        let own = sidecar.iter().fold(own, |own, sidecar| own.with_capabilities(sidecar.skill_ids()));
        let roster =
            Roster::new(self.id.clone()).with_id_template(self.naming.template.clone()).with_own(own);
        standing.enrol(peers.enrol(roster, &self.naming, self.directory()))
    }

    fn validated((sections, source): (Sections, Source)) -> Result<Self, ConfigError> {
        let id = sections.validate().map_err(|problem| source.blame(problem))?;
        let naming = sections.agent.naming(id.trust_domain());
        let hub_id = sections.hub.as_ref().map(|hub| hub.id(&naming)).transpose();
        let hub_id = hub_id.map_err(|problem| source.blame(problem))?;
        let config = Self { id, naming, hub_id, sections: Arc::new(sections), source: Arc::new(source) };
        config.blamed(config.review_rules(None))?;
        Ok(config)
    }

    fn directory(&self) -> &Path {
        &self.source.directory
    }

    fn blamed<T>(&self, outcome: Checked<T>) -> Result<T, ConfigError> {
        outcome.map_err(|problem| self.source.blame(problem))
    }
}

/// Settings are left out, since a URL among them may hold a password.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("spiffe_id", &self.id).finish_non_exhaustive()
    }
}
