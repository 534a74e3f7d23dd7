//! `authorization`: what decides each call.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Deserializer};
#[cfg(any(feature = "rego", feature = "opa"))]
use weave_authz::PolicyError;
use weave_authz::{AllowAll, Authorizer, Mode, Rule, Rules};

use super::audit::Audit;
use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    value::{Seconds, choice, section},
};

const DEFAULT_OPA_ENDPOINT: &str = "http://localhost:8181";

choice!(Provider { Rego = "rego", Opa = "opa", Rules = "rules", AllowAll = "allow-all" });
choice!(RegoVersion { V0 = "v0", V1 = "v1" });
choice!(DefaultAction { Deny = "deny" } refuse {
    "log-only" => "`log-only` is not offered: a call that policy does not allow is always refused",
});

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Authorization {
    provider: Option<Provider>,
    mode: Option<Mode>,
    #[serde(rename = "default_action")]
    _default_action: Option<DefaultAction>,
    policy_path: Option<String>,
    policy_files: Option<Vec<PathBuf>>,
    data_files: Option<Vec<PathBuf>>,
    rego_version: Option<RegoVersion>,
    opa_endpoint: Option<String>,
    opa_timeout_seconds: Option<Seconds>,
    recheck_interval_seconds: Option<Seconds<100>>,
    #[serde(deserialize_with = "rules")]
    rules: Option<Rules>,
    #[serde(deserialize_with = "section")]
    pub(crate) audit: Audit,
}

impl Authorization {
    pub(crate) fn mode(&self) -> Mode {
        self.mode.unwrap_or_default()
    }

    /// Loads policy files, but opens no socket.
    pub(crate) fn authorizer(&self, directory: &Path) -> Checked<Arc<dyn Authorizer>> {
        match self.provider() {
            Provider::Rego => self.rego(directory),
            Provider::Opa => self.opa(),
            Provider::Rules => Ok(Arc::new(self.rules.clone().unwrap_or_else(|| Rules::new(Vec::new())))),
            Provider::AllowAll => Ok(Arc::new(AllowAll)),
        }
    }

    pub(crate) fn warnings(&self) -> Vec<Problem> {
        let provider = self.provider();
        let is_unchosen = provider == Provider::Opa && self.provider.is_none() && self.opa_endpoint.is_none();
        let is_permissive = self.mode() == Mode::Permissive;
        let unchosen = format!("no policy is configured, so OPA at {DEFAULT_OPA_ENDPOINT} is asked");
        [
            (is_unchosen, "provider", unchosen.as_str()),
            (provider == Provider::AllowAll, "provider", "every authenticated peer may call"),
            (self.mode() == Mode::Disabled, "mode", "policy is not asked"),
            (is_permissive && provider == Provider::Opa, "mode", "calls pass while OPA cannot be reached"),
            (is_permissive && provider != Provider::Opa, "mode", "without OPA, permissive acts as strict"),
            (!self.audit.is_enabled(), "audit.enabled", "decisions are not recorded"),
        ]
        .into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, key, message)| problem(key, message))
        .collect()
    }

    pub(super) fn validate(&self, is_production: bool) -> Checked {
        if is_production {
            self.refuse_development_settings()?;
        }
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
            ("rego_version", !rego && self.rego_version.is_some()),
            ("policy_path", !rego && !opa && self.policy_path.is_some()),
            ("opa_endpoint", !opa && self.opa_endpoint.is_some()),
            ("opa_timeout_seconds", !opa && self.opa_timeout_seconds.is_some()),
            ("recheck_interval_seconds", !opa && self.recheck_interval_seconds.is_some()),
            ("rules", provider != Provider::Rules && self.rules.is_some()),
        ];
        refuse_unused("authorization", &keys, circumstance)?;

        if rego && self.policy_files.as_ref().is_none_or(Vec::is_empty) {
            return Err(problem("policy_files", "provider `rego` needs at least one file"));
        }
        if provider == Provider::Rules && self.rules.is_none() {
            return Err(problem("rules", "provider `rules` needs at least one rule"));
        }
        Ok(())
    }

    fn provider(&self) -> Provider {
        match self.provider {
            Some(provider) => provider,
            None if self.rules.is_some() => Provider::Rules,
            None if self.policy_files.is_some() => Provider::Rego,
            None => Provider::Opa,
        }
    }

    fn refuse_development_settings(&self) -> Checked {
        let settings = [
            (self.provider() == Provider::AllowAll, "provider", "allow-all"),
            (self.mode() == Mode::Disabled, "mode", "disabled"),
            (!self.audit.is_enabled(), "audit.enabled", "false"),
        ];
        match settings.into_iter().find(|(is_set, ..)| *is_set) {
            Some((_, key, value)) => Err(problem(
                key,
                format!(
                    "`{value}` is refused in production, which `agent.environment` is unless set otherwise"
                ),
            )),
            None => Ok(()),
        }
    }

    #[cfg(feature = "rego")]
    fn rego(&self, directory: &Path) -> Checked<Arc<dyn Authorizer>> {
        let located = |files: &Option<Vec<PathBuf>>| -> Vec<_> {
            files.iter().flatten().map(|file| directory.join(file)).collect()
        };
        let data_files = located(&self.data_files);
        let rego = weave_authz::Rego::builder()
            .policy_files(located(&self.policy_files))
            .data_files(&data_files)
            .rego_v0(self.rego_version == Some(RegoVersion::V0));
        match self.policy_path.iter().fold(rego, |rego, package| rego.package(package)).load() {
            Ok(rego) => Ok(Arc::new(rego.watch())),
            Err(error) => {
                let key = match &error {
                    PolicyError::InvalidPackage(_) | PolicyError::MissingPackage { .. } => "policy_path",
                    PolicyError::InvalidData { .. } => "data_files",
                    PolicyError::Unreadable { path, .. } if data_files.contains(path) => "data_files",
                    _ => "policy_files",
                };
                Err(problem(key, error))
            }
        }
    }

    #[cfg(not(feature = "rego"))]
    fn rego(&self, _: &Path) -> Checked<Arc<dyn Authorizer>> {
        Err(Problem::needs_feature("authorization.provider", "rego"))
    }

    #[cfg(feature = "opa")]
    fn opa(&self) -> Checked<Arc<dyn Authorizer>> {
        let mut opa = weave_authz::Opa::builder(self.opa_endpoint.as_deref().unwrap_or(DEFAULT_OPA_ENDPOINT));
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
            Err(error @ PolicyError::InvalidPackage(_)) => Err(problem("policy_path", error)),
            Err(error) => Err(problem("opa_endpoint", error)),
        }
    }

    #[cfg(not(feature = "opa"))]
    fn opa(&self) -> Checked<Arc<dyn Authorizer>> {
        Err(Problem::needs_feature("authorization.provider", "opa"))
    }
}

/// Rules that were all commented out are an empty list, not a choice of another provider.
fn rules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Rules>, D::Error> {
    let rules = Option::<Vec<Rule>>::deserialize(deserializer)?.unwrap_or_default();
    Rules::try_from(rules).map(Some).map_err(serde::de::Error::custom)
}

fn problem(key: &str, message: impl Display) -> Problem {
    Problem::new(format!("authorization.{key}"), message)
}
