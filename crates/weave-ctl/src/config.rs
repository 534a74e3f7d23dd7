//! Finding and loading the config that a command acts under.

use std::{ffi::OsString, path::Path};

use weave::{Config, ConfigError};

use crate::failure::{Failure, Kind};

#[derive(clap::Args)]
pub(crate) struct ConfigFile {
    /// The config that gives the command its identity, policy and peers
    #[arg(long = "config", id = "config", value_name = "FILE", env = "WEAVE_CONFIG", global = true)]
    path: Option<OsString>,
}

impl ConfigFile {
    pub(crate) fn load(&self) -> Result<Config, Failure> {
        // An empty variable counts as unset.
        let path = self.path.as_deref().filter(|path| !path.is_empty()).ok_or_else(|| {
            Failure::new(Kind::Usage, "this command needs a config")
                .hint("pass --config FILE, or set WEAVE_CONFIG")
        })?;
        load(Path::new(path))
    }
}

pub(crate) fn load(path: &Path) -> Result<Config, Failure> {
    Ok(Config::from_file(path)?)
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::of(Kind::Config, &error)
    }
}
