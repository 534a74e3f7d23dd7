//! `handoff`: who issues one-shot tokens and decides handoffs.

use std::{
    collections::BTreeMap,
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::Authority;
use weave_authz::Authorizer;
use weave_handoff::{BuiltinAuthority, HostedAuthority};
use weave_id::SpiffeId;

use super::{identity::Domains, secret};
use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    value::{Seconds, choice},
};

const IRONBOOK: &str = "handoff.ironbook";

choice!(Kind { Builtin = "builtin", IronBook = "ironbook" });

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Handoff {
    /// Who issues tokens and decides. Default: builtin.
    authority: Option<Kind>,
    /// The Rego files that decide handoffs, reloaded when they change.
    policy_files: Option<Vec<PathBuf>>,
    /// The package that decides. Default: the only one in the files.
    policy_path: Option<String>,
    /// The hosted service, for the authority `ironbook`.
    ironbook: Option<IronBook>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a section of keys")]
struct IronBook {
    /// An HTTPS URL, or an HTTP one on loopback. Default: the hosted service's.
    base_url: Option<String>,
    /// The file that holds the API key.
    api_key_file: Option<PathBuf>,
    /// The name of the variable that holds the API key.
    api_key_env: Option<String>,
    /// The uploaded policy that decides. Without one, every handoff is refused.
    policy_id: Option<String>,
    /// What tokens are requested for.
    audience: Option<String>,
    /// The limit of each call to the service. Default: 3.
    timeout_seconds: Option<Seconds>,
    /// The DID that each SPIFFE ID is registered under. This agent's is required.
    #[schemars(with = "BTreeMap<String, String>")]
    dids: BTreeMap<SpiffeId, String>,
}

impl Handoff {
    /// Loads policy files, but opens no socket. An agent with no authority can still ask others.
    pub(crate) fn authority(&self, directory: &Path) -> Checked<Option<Arc<dyn Authority>>> {
        if let Some(ironbook) = &self.ironbook {
            return Ok(Some(Arc::new(ironbook.build(directory)?)));
        }
        let Some(files) = &self.policy_files else { return Ok(None) };
        let policy = self.rego(files.iter().map(|file| directory.join(file)))?;
        Ok(Some(Arc::new(BuiltinAuthority::new(policy))))
    }

    /// Fails if the hosted service's key is not there.
    pub(crate) fn check_key(&self, directory: &Path) -> Checked {
        let Some(ironbook) = &self.ironbook else { return Ok(()) };
        let key = if ironbook.api_key_file.is_some() { "api_key_file" } else { "api_key_env" };
        ironbook.build(directory)?.check().map_err(|error| problem(key, error))
    }

    pub(super) fn validate(&self, own: &SpiffeId, domains: &Domains<'_>) -> Checked {
        if self.authority != Some(Kind::IronBook) {
            refuse_unused("handoff", &[("ironbook", self.ironbook.is_some())], "with authority `builtin`")?;
            let is_idle = self.policy_path.is_some() && self.policy_files.is_none();
            return refuse_unused("handoff", &[("policy_path", is_idle)], "without `policy_files`");
        }
        let keys =
            [("policy_files", self.policy_files.is_some()), ("policy_path", self.policy_path.is_some())];
        refuse_unused("handoff", &keys, "with authority `ironbook`")?;
        self.ironbook.as_ref().unwrap_or(&IronBook::default()).validate(own, domains)
    }

    #[cfg(feature = "rego")]
    pub(crate) fn warning(&self, directory: &Path) -> Option<Problem> {
        let files = self.policy_files.iter().flatten().map(|file| directory.join(file));
        super::authorization::empty_input_warning("handoff", &self.builder(files).load().ok()?)
    }

    #[cfg(feature = "rego")]
    fn builder(&self, files: impl Iterator<Item = PathBuf>) -> weave_authz::RegoBuilder {
        let rego = weave_authz::Rego::builder().policy_files(files);
        self.policy_path.iter().fold(rego, |rego, package| rego.package(package))
    }

    #[cfg(feature = "rego")]
    fn rego(&self, files: impl Iterator<Item = PathBuf>) -> Checked<Arc<dyn Authorizer>> {
        use weave_authz::PolicyError;

        match self.builder(files).load() {
            Ok(rego) => Ok(Arc::new(rego.watch())),
            Err(error @ (PolicyError::InvalidPackage(_) | PolicyError::MissingPackage { .. })) => {
                Err(Problem::new("handoff.policy_path", error))
            }
            Err(error) => Err(Problem::new("handoff.policy_files", error)),
        }
    }

    #[cfg(not(feature = "rego"))]
    fn rego(&self, _: impl Iterator<Item = PathBuf>) -> Checked<Arc<dyn Authorizer>> {
        Err(Problem::needs_feature("handoff.policy_files", "rego"))
    }
}

impl IronBook {
    fn validate(&self, own: &SpiffeId, domains: &Domains<'_>) -> Checked {
        self.build(Path::new(""))?;
        if !self.dids.contains_key(own) {
            return Err(problem("dids", format!("needs the DID of this agent, {own}")));
        }
        self.dids
            .keys()
            .try_for_each(|id| domains.require(&format!("{IRONBOOK}.dids.{id}"), id.trust_domain()))
    }

    /// Reads no file.
    fn build(&self, directory: &Path) -> Checked<HostedAuthority> {
        let key = secret::required(IRONBOOK, "api_key", directory, &self.api_key_file, &self.api_key_env)?;
        let base_url = self.base_url.as_deref().unwrap_or(HostedAuthority::BASE_URL);
        let hosted = HostedAuthority::new(base_url, key).map_err(|error| problem("base_url", error))?;
        let hosted = self.policy_id.iter().fold(hosted, HostedAuthority::policy_id);
        let hosted = self.audience.iter().fold(hosted, HostedAuthority::audience);
        let hosted = self.timeout_seconds.iter().fold(hosted, |hosted, limit| hosted.timeout(limit.0));
        self.dids.iter().try_fold(hosted, |hosted, (id, did)| {
            hosted.agent(id.clone(), did).map_err(|error| problem(&format!("dids.{id}"), error))
        })
    }
}

fn problem(key: &str, message: impl Display) -> Problem {
    Problem::new(format!("{IRONBOOK}.{key}"), message)
}
