//! The keys that name a policy, which `authorization` and `authorization.shadow` have alike.

use std::{path::PathBuf, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
#[cfg(any(feature = "rego", feature = "opa"))]
use weave_authz::PolicyError;
use weave_authz::{AgentFacts, AllowAll, Authorizer, Rule, Rules};
#[cfg(feature = "rego")]
use weave_authz::{Finding, Outcome, Rego, RegoBuilder};

#[cfg(feature = "rego")]
use super::PolicyUse;
use super::{Bundle, OpaAccess, PolicyContext, Provider, RegoVersion};
use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    schema,
    value::{Seconds, section},
};

pub(super) const DEFAULT_OPA_ENDPOINT: &str = "http://localhost:8181";

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a section of keys")]
pub(super) struct Policy {
    /// What answers. Default: `rules` with `rules`, `rego` with `policy_files` or `bundle`, else `opa`.
    pub(super) provider: Option<Provider>,
    /// The package that answers. Default: the only one in the files, else `agentweave/authz`.
    pub(super) policy_path: Option<String>,
    /// Rego files, reloaded when they change.
    pub(super) policy_files: Option<Vec<PathBuf>>,
    /// JSON or YAML files merged into `data`, reloaded when they change.
    pub(super) data_files: Option<Vec<PathBuf>>,
    /// A bundle of policies and data, in place of those files.
    #[serde(deserialize_with = "present")]
    pub(super) bundle: Option<Bundle>,
    /// `v0` for the syntax from before OPA 1.0. Default: v1.
    pub(super) rego_version: Option<RegoVersion>,
    /// OPA's base URL.
    pub(super) opa_endpoint: Option<String>,
    /// What OPA is shown, and how it is verified.
    pub(super) opa_access: Option<OpaAccess>,
    /// A slower answer from OPA counts as failed. Default: 5.
    pub(super) opa_timeout_seconds: Option<Seconds>,
    /// A shadow ends no stream, so it has no such key.
    #[serde(skip)]
    pub(super) recheck_interval_seconds: Option<Seconds<100>>,
    /// A call would pass if an allow rule fits it and no deny rule does.
    #[serde(deserialize_with = "rules")]
    #[schemars(with = "Option<Vec<schema::Rule>>")]
    pub(super) rules: Option<Rules>,
    /// What the names in the data files are held against.
    #[serde(skip)]
    pub(super) agent: Option<AgentFacts>,
}

impl Policy {
    pub(super) fn provider(&self) -> Provider {
        match self.provider {
            Some(provider) => provider,
            None if self.rules.is_some() => Provider::Rules,
            None if self.policy_files.is_some() || self.bundle.is_some() => Provider::Rego,
            None => Provider::Opa,
        }
    }

    pub(super) fn is_unchosen(&self) -> bool {
        self.provider() == Provider::Opa && self.provider.is_none() && self.opa_endpoint.is_none()
    }

    pub(super) fn validate(&self, section: &str) -> Checked {
        let provider = self.provider();
        let circumstance = match provider {
            Provider::Rego => "with provider `rego`",
            Provider::Opa => "with provider `opa`",
            Provider::Rules => "with provider `rules`",
            Provider::AllowAll => "with provider `allow-all`",
        };
        let (rego, opa) = (provider == Provider::Rego, provider == Provider::Opa);
        let keys = [
            ("policy_files", !rego && self.policy_files.is_some()),
            ("data_files", !rego && self.data_files.is_some()),
            ("bundle", !rego && self.bundle.is_some()),
            ("rego_version", !rego && self.rego_version.is_some()),
            ("policy_path", !rego && !opa && self.policy_path.is_some()),
            ("opa_endpoint", !opa && self.opa_endpoint.is_some()),
            ("opa_access", !opa && self.opa_access.is_some()),
            ("opa_timeout_seconds", !opa && self.opa_timeout_seconds.is_some()),
            ("recheck_interval_seconds", !opa && self.recheck_interval_seconds.is_some()),
            ("rules", provider != Provider::Rules && self.rules.is_some()),
        ];
        refuse_unused(section, &keys, circumstance)?;
        self.opa_access.iter().try_for_each(|access| access.validate(&format!("{section}.opa_access")))?;
        if let Some(bundle) = &self.bundle {
            let files =
                [("policy_files", self.policy_files.is_some()), ("data_files", self.data_files.is_some())];
            refuse_unused(section, &files, "beside `bundle`")?;
            return bundle.validate(&format!("{section}.bundle"));
        }

        if rego && self.policy_files.as_ref().is_none_or(Vec::is_empty) {
            return Err(Problem::new(
                format!("{section}.policy_files"),
                "provider `rego` needs at least one file",
            ));
        }
        if provider == Provider::Rules && self.rules.is_none() {
            return Err(Problem::new(format!("{section}.rules"), "provider `rules` needs at least one rule"));
        }
        Ok(())
    }

    /// Loads policy files, or fetches a bundle.
    pub(super) fn open(&self, section: &str, context: &PolicyContext) -> Checked<Arc<dyn Authorizer>> {
        match self.provider() {
            #[cfg(feature = "rego")]
            Provider::Rego => {
                let rego = self.load(section, context)?;
                rego.data_warnings()
                    .iter()
                    .for_each(|warning| tracing::warn!("`{section}.data_files`: {warning}"));
                Ok(Arc::new(rego.watch()))
            }
            #[cfg(not(feature = "rego"))]
            Provider::Rego => Err(Problem::needs_feature(&format!("{section}.provider"), "rego")),
            Provider::Opa => self.opa(section, context),
            Provider::Rules => Ok(Arc::new(self.rules.clone().unwrap_or_else(|| Rules::new(Vec::new())))),
            Provider::AllowAll => Ok(Arc::new(AllowAll)),
        }
    }

    /// Fails where [`open`](Self::open) would, and may give a warning. It opens no socket.
    pub(super) fn check(&self, section: &str, context: &PolicyContext) -> Checked<Option<Problem>> {
        #[cfg(feature = "rego")]
        if self.provider() == Provider::Rego {
            if let Some(bundle) = self.bundle.as_ref().filter(|bundle| bundle.url.is_some()) {
                // A key is often mounted only where the agent runs.
                let section = format!("{section}.bundle");
                let unusable = bundle.settings(&section, context.config.directory())?.check_key().err();
                return Ok(unusable.map(|error| Problem::new(section, error)));
            }
            let rego = self.load(section, context)?;
            let of_data = Some(rego.data_warnings().join("; ")).filter(|warnings| !warnings.is_empty());
            let of_data = of_data.map(|warnings| Problem::new(format!("{section}.data_files"), warnings));
            return Ok(empty_input_warning(section, &rego)
                .or_else(|| unknown_input_warning(section, &rego))
                .or(of_data));
        }
        self.open(section, context).map(|_| None)
    }

    #[cfg(feature = "rego")]
    pub(super) fn rego(&self, section: &str, context: &PolicyContext) -> Checked<RegoBuilder> {
        let directory = context.config.directory();
        let mut rego = Rego::builder()
            .policy_files(located(directory, &self.policy_files))
            .data_files(located(directory, &self.data_files))
            .for_agent(self.agent.clone())
            .rego_v0(self.rego_version == Some(RegoVersion::V0));
        if let Some(bundle) = &self.bundle {
            let bundle = bundle.settings(&format!("{section}.bundle"), directory)?;
            let bundle = bundle.keep_in(context.config.data_dir().join("bundles").join(section));
            rego =
                rego.bundle(if context.purpose == PolicyUse::Enforce { bundle } else { bundle.read_only() });
        }
        Ok(self.policy_path.iter().fold(rego, |rego, package| rego.package(package)))
    }

    #[cfg(feature = "rego")]
    fn load(&self, section: &str, context: &PolicyContext) -> Checked<Rego> {
        let loaded = self.rego(section, context)?.load().and_then(|rego| {
            let problem = rego.reload_problem().filter(|_| context.purpose == PolicyUse::Diagnose);
            problem.map_or(Ok(rego), |problem| Err(PolicyError::Bundle(problem)))
        });
        loaded.map_err(|error| {
            let is_data = |path| located(context.config.directory(), &self.data_files).contains(path);
            let key = match &error {
                _ if self.bundle.is_some() => "bundle",
                PolicyError::InvalidPackage(_) | PolicyError::MissingPackage { .. } => "policy_path",
                PolicyError::InvalidData { .. } => "data_files",
                PolicyError::Unreadable { path, .. } if is_data(path) => "data_files",
                _ => "policy_files",
            };
            Problem::new(format!("{section}.{key}"), &error)
        })
    }

    #[cfg(feature = "opa")]
    fn opa(&self, section: &str, context: &PolicyContext) -> Checked<Arc<dyn Authorizer>> {
        let mut opa = weave_authz::Opa::builder(self.opa_endpoint.as_deref().unwrap_or(DEFAULT_OPA_ENDPOINT));
        if let Some(access) = &self.opa_access {
            opa = opa.access(access.settings(&format!("{section}.opa_access"), context)?);
        }
        if let Some(package) = &self.policy_path {
            opa = opa.package(package);
        }
        if let Some(timeout) = self.opa_timeout_seconds {
            opa = opa.timeout(timeout.0);
        }
        if let Some(interval) = self.recheck_interval_seconds {
            opa = opa.recheck_interval(interval.0);
        }
        match opa.build() {
            Ok(opa) => Ok(Arc::new(opa)),
            Err(error @ PolicyError::InvalidPackage(_)) => {
                Err(Problem::new(format!("{section}.policy_path"), error))
            }
            Err(error) => Err(Problem::new(format!("{section}.opa_endpoint"), error)),
        }
    }

    #[cfg(not(feature = "opa"))]
    fn opa(&self, section: &str, _: &PolicyContext) -> Checked<Arc<dyn Authorizer>> {
        Err(Problem::needs_feature(&format!("{section}.provider"), "opa"))
    }
}

/// A policy that passes a call of which it knows nothing checks nothing, or only for what must not be.
#[cfg(feature = "rego")]
pub(crate) fn empty_input_warning(section: &str, policy: &Rego) -> Option<Problem> {
    let empty = serde_json::json!({});
    (policy.evaluate(&empty).outcome() == Outcome::Allow).then(|| {
        let findings = policy.explain(&empty);
        let place = findings.iter().find_map(Finding::place).map(|(file, line)| format!(", by the rule at {file}:{line}"));
        let message = format!(
            "the policy allows an empty input{}; make `allow` require something of the caller, since a condition \
             on a missing field never denies",
            place.unwrap_or_default()
        );
        Problem::new(format!("{section}.policy_files"), message)
    })
}

/// A `bundle` whose keys were all commented out lacks its location. It is not a choice of another provider.
pub(super) fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Bundle>, D::Error> {
    section(deserializer).map(Some)
}

/// Rules that were all commented out are an empty list, not a choice of another provider.
pub(super) fn rules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Rules>, D::Error> {
    let rules = Option::<Vec<Rule>>::deserialize(deserializer)?.unwrap_or_default();
    Rules::try_from(rules).map(Some).map_err(serde::de::Error::custom)
}

#[cfg(feature = "rego")]
fn located(directory: &std::path::Path, files: &Option<Vec<PathBuf>>) -> Vec<PathBuf> {
    files.iter().flatten().map(|file| directory.join(file)).collect()
}

/// A rule about a key that is never there never fires, so a mistyped `deny` denies nothing.
#[cfg(feature = "rego")]
fn unknown_input_warning(section: &str, rego: &Rego) -> Option<Problem> {
    let (place, key) = rego.unknown_inputs().into_iter().next()?;
    Some(Problem::new(format!("{section}.policy_files"), format!("{place}: the input has no key {key:?}")))
}
