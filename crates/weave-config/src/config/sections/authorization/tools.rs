//! What tools need to ask a configuration's policy about calls that are not being made.

use std::{path::PathBuf, sync::Arc};

use weave_authz::{Authorizer, PolicyCheck};

use super::{Policy, PolicyUse, SECTION, SHADOW};
use crate::{Config, ConfigError, config::problem::Problem};

impl Config {
    /// Asks the configured policy, in the configured mode, on the input that the agent would build.
    ///
    /// ```no_run
    /// # use {weave_authz::TrialCall, weave_config::Config};
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let config = Config::from_file("weave.yaml")?;
    /// let call = TrialCall::new(config.roster().resolve("planner")?, config.spiffe_id().clone(), "search");
    /// let decision = config.policy_check()?.check(&call.with_data("test")).await;
    /// if !decision.is_allowed() {
    ///     println!("denied: {}", decision.reason());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn policy_check(&self) -> Result<PolicyCheck, ConfigError> {
        let section = &self.sections.authorization;
        Ok(self.check_of(&section.policy(), SECTION)?.with_mode(section.mode()))
    }

    /// Asks the shadow policy likewise, in strict mode. It fails if there is none.
    pub fn shadow_check(&self) -> Result<PolicyCheck, ConfigError> {
        let shadow = self.sections.authorization.shadow.as_ref();
        self.check_of(self.blamed(shadow.ok_or_else(|| Problem::new(SHADOW, "is not set")))?, SHADOW)
    }

    /// Asks another policy likewise, in strict mode.
    pub fn candidate_check(&self, policy: Arc<dyn Authorizer>) -> PolicyCheck {
        let roster = self.roster();
        PolicyCheck::new(policy).with_inputs(move |direction, caller, callee, operation| {
            roster.input(direction, caller, callee, operation)
        })
    }

    /// The configured policy and data files or bundle, package and Rego version, to make a candidate from.
    #[cfg(feature = "rego")]
    pub fn rego(&self) -> Result<weave_authz::RegoBuilder, ConfigError> {
        self.blamed(self.sections.authorization.policy().rego(SECTION, &self.policy_context(PolicyUse::Ask)))
    }

    /// The file that decisions are written to, unless they go elsewhere. It may not exist yet.
    pub fn audit_file(&self) -> Option<PathBuf> {
        self.sections.authorization.audit.path(self.directory(), &self.data_dir())
    }

    fn check_of(&self, policy: &Policy, section: &str) -> Result<PolicyCheck, ConfigError> {
        let place = |index| {
            let ConfigError { origin, line, .. } =
                self.source.blame(Problem::new(format!("{section}.rules.{index}"), ""));
            Some((origin, line?.try_into().ok()?))
        };
        let policy =
            Policy { rules: policy.rules.clone().map(|rules| rules.with_places(place)), ..policy.clone() };
        Ok(self.candidate_check(self.blamed(policy.open(section, &self.policy_context(PolicyUse::Ask)))?))
    }
}
