//! Which policy a command asks: the config's, its shadow, or files named on the command line.

use std::{path::PathBuf, sync::Arc};

use weave::{
    Config,
    agent::Roster,
    authz::{Direction, PolicyCheck, Rego},
};

use crate::failure::{Failure, Kind};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Another policy than the config's")]
pub(super) struct Candidate {
    /// A Rego file, in place of the config's; repeatable
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// A JSON or YAML file for `data`, in place of the config's; repeatable
    #[arg(long, value_name = "FILE")]
    policy_data: Vec<PathBuf>,
    /// The package that decides
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    /// Read the syntax from before OPA 1.0
    #[arg(long)]
    rego_v0: bool,
    /// The config's shadow policy
    #[arg(long, conflicts_with_all = ["policy", "policy_data", "package", "rego_v0"])]
    shadow: bool,
}

impl Candidate {
    /// These files, where no flag names others.
    pub(super) fn or_files(&self, policy: PathBuf, data: Option<PathBuf>) -> Self {
        let mut candidate = self.clone();
        if self.policy.is_empty() {
            candidate.policy.push(policy);
            candidate.policy_data.extend(data.filter(|_| self.policy_data.is_empty()));
        }
        candidate
    }

    pub(super) fn open(&self, config: Option<&Config>) -> Result<PolicyCheck, Failure> {
        let is_as_configured =
            self.policy.is_empty() && self.policy_data.is_empty() && self.package.is_none() && !self.rego_v0;
        match config {
            Some(config) if self.shadow => Ok(config.shadow_check()?),
            Some(config) if is_as_configured => Ok(config.policy_check()?),
            Some(config) => Ok(config.candidate_check(self.load(config.rego()?)?)),
            None if self.shadow || self.policy.is_empty() => {
                Err(Failure::new(Kind::Usage, "this command needs a config or a policy")
                    .hint("pass --config FILE or --policy FILE, or set WEAVE_CONFIG"))
            }
            // Names are then those that the deciding agent would use if it listed no peers.
            None => Ok(PolicyCheck::new(self.load(Rego::builder())?).with_inputs(
                |direction, caller, callee, operation| {
                    let own = if direction == Direction::Outbound { &caller } else { &callee };
                    Roster::new(own.clone()).input(direction, caller, callee, operation)
                },
            )),
        }
    }

    fn load(&self, mut rego: weave::authz::RegoBuilder) -> Result<Arc<Rego>, Failure> {
        if !self.policy.is_empty() {
            rego = rego.without_policies().policy_files(&self.policy);
        }
        if !self.policy_data.is_empty() {
            rego = rego.without_data().data_files(&self.policy_data);
        }
        if self.rego_v0 {
            rego = rego.rego_v0(true);
        }
        let rego = self.package.iter().fold(rego, |rego, package| rego.package(package));
        rego.load().map(Arc::new).map_err(|error| {
            Failure::of(Kind::Config, &error)
                .hint("--policy, --policy-data, --package and --rego-v0 stand in for the config's keys")
        })
    }
}
