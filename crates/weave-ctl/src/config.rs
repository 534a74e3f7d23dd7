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
    #[arg(skip)]
    developer: Developer,
}

impl ConfigFile {
    /// Under `weave dev`, the command acts as the approver and not as the caller.
    pub(crate) fn for_approver(self) -> Self {
        Self { developer: Developer::Approver, ..self }
    }

    /// An empty variable counts as unset.
    pub(crate) fn given(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| !path.is_empty()).map(Path::new)
    }

    pub(crate) fn load_if_given(&self) -> Result<Option<Config>, Failure> {
        self.given().map(load).transpose()
    }

    pub(crate) fn load(&self) -> Result<Config, Failure> {
        self.load_if_given()?.ok_or_else(|| needed("pass --config FILE, or set WEAVE_CONFIG"))
    }

    /// For a command that acts as a client: with no config given, it takes the one of a running `weave dev`.
    pub(crate) fn load_or_dev(&self) -> Result<Config, Failure> {
        if let Some(config) = self.load_if_given()? {
            return Ok(config);
        }
        load(&dev_folder::find_config(self.developer).ok_or_else(|| {
            needed("pass --config FILE, or set WEAVE_CONFIG, or keep `weave dev` running in this folder")
        })?)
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
