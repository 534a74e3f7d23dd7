//! `authorization`: what decides each call.

mod access;
mod bundle;
mod context;
mod policy;
mod review;
mod shadow;
mod tools;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_authz::{AgentFacts, Authorizer, Enforcer, Mode, Rules};

pub(crate) use self::context::{PolicyContext, PolicyUse};
#[cfg(feature = "rego")]
pub(super) use self::policy::empty_input_warning;
use self::{
    access::OpaAccess,
    bundle::Bundle,
    policy::{DEFAULT_OPA_ENDPOINT, Policy, present, rules},
    shadow::Shadow,
};
use super::audit::Audit;
use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    schema,
    value::{Seconds, choice, section},
};

const SECTION: &str = "authorization";
const SHADOW: &str = "authorization.shadow";

choice!(Provider { Rego = "rego", Opa = "opa", Rules = "rules", AllowAll = "allow-all" });
choice!(RegoVersion { V0 = "v0", V1 = "v1" });
choice!(DefaultAction { Deny = "deny" } refuse {
    "log-only" => "`log-only` is not offered: a call that policy does not allow is always refused; to have a \
        policy audited and not enforced, put it under `authorization.shadow`",
});

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Authorization {
    /// What decides. Default: `rules` with `rules`, `rego` with `policy_files` or `bundle`, else `opa`.
    provider: Option<Provider>,
    /// `permissive` lets calls pass while OPA cannot be reached; `disabled` asks no policy. Default: strict.
    #[schemars(with = "Option<schema::Mode>")]
    mode: Option<Mode>,
    /// What becomes of a call that policy does not allow. It is always `deny`.
    #[serde(rename = "default_action")]
    _default_action: Option<DefaultAction>,
    /// The package that decides. Default: the only one in the files, else `agentweave/authz`.
    policy_path: Option<String>,
    /// Rego files, reloaded when they change.
    policy_files: Option<Vec<PathBuf>>,
    /// JSON or YAML files merged into `data`, reloaded when they change.
    data_files: Option<Vec<PathBuf>>,
    /// A bundle of policies and data, in place of those files.
    #[serde(deserialize_with = "present")]
    bundle: Option<Bundle>,
    /// `v0` for the syntax from before OPA 1.0. Default: v1.
    rego_version: Option<RegoVersion>,
    /// OPA's base URL. Default: `http://localhost:8181`.
    opa_endpoint: Option<String>,
    /// What OPA is shown, and how it is verified.
    opa_access: Option<OpaAccess>,
    /// A slower decision by OPA refuses the call. Default: 5.
    opa_timeout_seconds: Option<Seconds>,
    /// How often open streams ask OPA again. Default: 5.
    recheck_interval_seconds: Option<Seconds<100>>,
    /// A call passes if an allow rule fits it and no deny rule does.
    #[serde(deserialize_with = "rules")]
    #[schemars(with = "Option<Vec<schema::Rule>>")]
    rules: Option<Rules>,
    /// A second policy, whose answers are audited and not enforced.
    shadow: Option<Policy>,
    /// Where decisions are recorded.
    #[serde(deserialize_with = "section")]
    pub(crate) audit: Audit,
    /// What the last review knew of the agent. A policy's data is held against it at each load.
    #[serde(skip)]
    agent: Mutex<Option<AgentFacts>>,
}

impl Authorization {
    pub(crate) fn mode(&self) -> Mode {
        self.mode.unwrap_or_default()
    }

    /// Loads policy files, or fetches a bundle.
    pub(crate) fn authorizer(&self, context: &PolicyContext) -> Checked<Arc<dyn Authorizer>> {
        self.policy().open(SECTION, context)
    }

    pub(crate) fn shadowed(&self, enforcer: Enforcer, context: PolicyContext) -> Enforcer {
        match &self.shadow {
            Some(policy) => enforcer.with_shadow(Arc::new(Shadow::new(policy.clone(), context))),
            None => enforcer,
        }
    }

    /// Loads the policies and warns of what they do. A broken shadow stops no agent, so it is only a warning.
    pub(crate) fn check(&self, context: &PolicyContext) -> Checked<Vec<Problem>> {
        let of_shadow = |shadow: &Policy| shadow.check(SHADOW, context).unwrap_or_else(Some);
        let of_policy = self.policy().check(SECTION, context)?;
        Ok(of_policy.into_iter().chain(self.shadow.as_ref().and_then(of_shadow)).collect())
    }

    pub(crate) fn warnings(&self) -> Vec<Problem> {
        let policy = self.policy();
        let provider = policy.provider();
        let is_permissive = self.mode() == Mode::Permissive;
        let unchosen = format!("no policy is configured, so OPA at {DEFAULT_OPA_ENDPOINT} is asked");
        [
            (policy.is_unchosen(), "provider", unchosen.as_str()),
            (provider == Provider::AllowAll, "provider", "every authenticated peer may call"),
            (self.mode() == Mode::Disabled, "mode", "policy is not asked"),
            (is_permissive && provider == Provider::Opa, "mode", "calls pass while OPA cannot be reached"),
            (is_permissive && provider != Provider::Opa, "mode", "without OPA, permissive acts as strict"),
            (!self.audit.is_enabled(), "audit.enabled", "decisions are not recorded"),
        ]
        .into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, key, message)| Problem::new(format!("{SECTION}.{key}"), message))
        .collect()
    }

    pub(super) fn validate(&self, is_production: bool) -> Checked {
        if is_production {
            self.refuse_development_settings()?;
        }
        self.policy().validate(SECTION)?;
        self.audit.validate()?;
        let Some(shadow) = &self.shadow else { return Ok(()) };
        refuse_unused(SECTION, &[("shadow", !self.audit.is_enabled())], "while audit is off")?;
        if shadow.is_unchosen() {
            return Err(Problem::new(SHADOW, "needs `policy_files`, `bundle`, `rules` or `opa_endpoint`"));
        }
        shadow.validate(SHADOW)
    }

    fn policy(&self) -> Policy {
        Policy {
            provider: self.provider,
            policy_path: self.policy_path.clone(),
            policy_files: self.policy_files.clone(),
            data_files: self.data_files.clone(),
            bundle: self.bundle.clone(),
            opa_access: self.opa_access.clone(),
            rego_version: self.rego_version,
            opa_endpoint: self.opa_endpoint.clone(),
            opa_timeout_seconds: self.opa_timeout_seconds,
            recheck_interval_seconds: self.recheck_interval_seconds,
            rules: self.rules.clone(),
            agent: self.agent.lock().unwrap_or_else(PoisonError::into_inner).clone(),
        }
    }

    fn refuse_development_settings(&self) -> Checked {
        let settings = [
            (self.provider == Some(Provider::AllowAll), "provider", "allow-all"),
            (self.mode() == Mode::Disabled, "mode", "disabled"),
            (!self.audit.is_enabled(), "audit.enabled", "false"),
        ];
        match settings.into_iter().find(|(is_set, ..)| *is_set) {
            Some((_, key, value)) => Err(Problem::new(
                format!("{SECTION}.{key}"),
                format!(
                    "`{value}` is refused in production, which `agent.environment` is unless set otherwise"
                ),
            )),
            None => Ok(()),
        }
    }
}
