//! Diagnosis and loading the config that a command acts under.

use std::{ffi::OsString, path::Path};

use weave::{Config, ConfigError};

use crate::{
    dev_folder::{self, Developer},
    failure::{Failure, Kind},
};

#[derive(clap::Args)]
pub(crate) struct ConfigFile {
    /// The config that gives the command its identity, policy and peers
    #[arg(long = "config", id = "config", value_name = "FILE", env = "WEAVE_CONFIG", global = true)]
    path: Option<OsString>,
    /// Under `weave dev`, act as the person spiffe://DOMAIN/user/NAME
    #[arg(long = "as", id = "as", value_name = "NAME", global = true)]
    person: Option<String>,
    #[arg(skip)]
    developer: Developer,
}

impl ConfigFile {
    /// Under `weave dev`, the command acts as the approver and not as the caller, unless `--as` names a person.
    pub(crate) fn for_approver(self) -> Self {
        Self { developer: Developer::Approver, ..self }
    }

    /// An empty variable counts as unset.
    pub(crate) fn given(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| !path.is_empty()).map(Path::new)
    }

    pub(crate) fn load_if_given(&self) -> Result<Option<Config>, Failure> {
        self.refuse_person()?;
        self.given().map(load).transpose()
    }

    pub(crate) fn load(&self) -> Result<Config, Failure> {
        self.load_if_given()?.ok_or_else(|| needed("pass --config FILE, or set WEAVE_CONFIG"))
    }

    /// For a command that acts as a client: with no config given, it takes the one of a running `weave dev`.
    pub(crate) fn load_or_dev(&self) -> Result<Config, Failure> {
        let file = match (self.given(), &self.person) {
            (Some(given), None) => given.to_owned(),
            (Some(given), Some(_)) => {
                let problem = format!("--as cannot replace the identity of the config {}", given.display());
                return Err(Failure::new(Kind::Usage, problem)
                    .hint("leave out --config and unset WEAVE_CONFIG, or leave out --as"));
            }
            (None, Some(name)) => {
                let run = dev_folder::find_run().ok_or_else(|| {
                    Failure::new(Kind::Usage, "--as needs `weave dev` running in this folder or one above it")
                        .hint(
                            "elsewhere, a person's identity comes from their own config: pass --config FILE",
                        )
                })?;
                dev_folder::person_config(&run, name)?
            }
            (None, None) => {
                dev_folder::find_run().map(|run| run.join(self.developer.config_name())).ok_or_else(|| {
                    needed(
                        "pass --config FILE, or set WEAVE_CONFIG, or keep `weave dev` running in this folder",
                    )
                })?
            }
        };
        load(&file)
    }

    /// For a command that acts as nobody, or as an agent: `--as` must not seem to have worked.
    pub(crate) fn refuse_person(&self) -> Result<(), Failure> {
        if self.person.is_none() {
            return Ok(());
        }
        Err(Failure::new(Kind::Usage, "this command does not take --as").hint(
            "it is for commands that talk to an agent while `weave dev` runs, as in \
             `weave approvals list AGENT --as NAME`; `people` in weave-dev.yaml lists the names",
        ))
    }
}

fn needed(hint: &str) -> Failure {
    Failure::new(Kind::Usage, "this command needs a config").hint(hint)
}

pub(crate) fn load(path: &Path) -> Result<Config, Failure> {
    Ok(Config::from_file(path)?)
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::of(Kind::Config, &error)
    }
}
