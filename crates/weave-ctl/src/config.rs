//! Diagnosis and loading the config that a command acts under.

use std::{env, ffi::OsString, path::Path};

use weave::{Config, ConfigError};

use crate::{
    dev_folder::{self, Developer},
    failure::{Failure, Kind},
    signed_in::{GatewayUrl, TokenFile},
};

const GATEWAY_VARIABLE: &str = "WEAVE_GATEWAY";
/// Stands for the gateway of the running `weave dev`, whose port changes from run to run.
const DEV_GATEWAY: &str = "dev";

#[derive(clap::Args)]
pub(crate) struct ConfigFile {
    /// The config that gives the command its identity, policy and peers
    #[arg(long = "config", id = "config", value_name = "FILE", env = "WEAVE_CONFIG", global = true)]
    path: Option<OsString>,
    /// Under `weave dev`, act as the person spiffe://DOMAIN/user/NAME
    #[arg(long = "as", id = "as", value_name = "NAME", global = true)]
    person: Option<String>,
    /// Go through this gateway as the person who has signed in there; `dev` is that of `weave dev` [env: WEAVE_GATEWAY]
    #[arg(long, id = "gateway", value_name = "URL", global = true)]
    gateway: Option<String>,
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
                        "pass --config FILE, or set WEAVE_CONFIG, or keep `weave dev` running in this folder; \
                         `call`, `task` and `approvals` also work after `weave login GATEWAY_URL`",
                    )
                })?
            }
        };
        load(&file)
    }

    /// The gateway that a call goes through, if any. Only `--gateway` wins over a config that is at hand.
    pub(crate) fn gateway(&self) -> Result<Option<GatewayUrl>, Failure> {
        if let Some(flag) = &self.gateway {
            if self.person.is_some() || self.given().is_some() && self.path != env::var_os("WEAVE_CONFIG") {
                return Err(Failure::new(Kind::Usage, "--gateway does not go with --config or --as")
                    .hint("through a gateway you are the person who has signed in; leave out one of them"));
            }
            return gateway_named(flag).map(Some);
        }
        if self.given().is_some() || self.person.is_some() {
            return Ok(None);
        }
        match gateway_variable() {
            Some(name) => gateway_named(&name).map(Some),
            None if dev_folder::find_run().is_some() => Ok(None),
            None => last_gateway(),
        }
    }

    /// The gateway to sign in or out at, which the command may have been given as its `argument`.
    pub(crate) fn gateway_of_sign_in(&self, argument: Option<&str>) -> Result<Option<GatewayUrl>, Failure> {
        self.refuse_person()?;
        let named = argument.or(self.gateway.as_deref()).map(str::to_owned).or_else(gateway_variable);
        match named.or_else(dev_folder::find_gateway) {
            Some(name) => gateway_named(&name).map(Some),
            None => last_gateway(),
        }
    }

    /// `--gateway` must not seem to have worked.
    pub(crate) fn refuse_gateway(&self) -> Result<(), Failure> {
        if self.gateway.is_none() {
            return Ok(());
        }
        Err(Failure::new(Kind::Usage, "this command does not take --gateway")
            .hint("only `call`, `task` and `approvals` go through a gateway"))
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

/// An empty variable counts as unset.
fn gateway_variable() -> Option<String> {
    let value = env::var_os(GATEWAY_VARIABLE).filter(|value| !value.is_empty());
    value.map(|value| value.to_string_lossy().into_owned())
}

/// The name is left out of an error, since it may hold a password.
fn gateway_named(name: &str) -> Result<GatewayUrl, Failure> {
    let url = match name {
        DEV_GATEWAY => dev_folder::find_gateway().ok_or_else(|| {
            Failure::new(Kind::Usage, "no `weave dev` with a gateway runs in this folder or one above it")
                .hint("start one, or give the gateway's URL")
        })?,
        url => url.to_owned(),
    };
    url.parse().map_err(|problem| Failure::new(Kind::Usage, problem))
}

fn last_gateway() -> Result<Option<GatewayUrl>, Failure> {
    TokenFile::find().map_or(Ok(None), |file| file.last_gateway())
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
