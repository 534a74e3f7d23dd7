//! `weave-dev.yaml` as it is written.

use std::{
    collections::BTreeMap,
    fmt::Display,
    num::NonZeroU16,
    path::{self, Path, PathBuf},
};

use serde::{Deserialize, Deserializer};
use serde_saphyr::{Location, MessageFormatter, Spanned, UserMessageFormatter};
use weave::id::{SpiffeId, TrustDomain};

use super::environment;
use crate::{
    data,
    failure::{Failure, Kind},
};

const MAX_AGENTS: usize = 64;
const SHAPE: &str = "list each agent as in `agents: {NAME: {config: weave.yaml, run: cargo run}}`";

pub(super) struct File {
    name: String,
    /// What its paths start from. It is absolute.
    pub(super) folder: PathBuf,
    pub(super) settings: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    #[serde(deserialize_with = "or_empty")]
    pub(super) agents: BTreeMap<Name, Entry>,
    pub(super) trust_domain: Option<TrustDomain>,
    pub(super) caller: Option<Spanned<SpiffeId>>,
    pub(super) approver: Option<Spanned<SpiffeId>>,
    pub(super) people: Option<Spanned<Vec<Name>>>,
    pub(super) hub: Option<bool>,
    pub(super) gateway: Option<bool>,
    #[serde(deserialize_with = "or_empty")]
    pub(super) sign_in: SignIn,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SignIn {
    pub(super) issuer: Option<Spanned<String>>,
    /// Each with their groups.
    pub(super) people: Option<Spanned<BTreeMap<Name, Vec<String>>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    pub(super) run: Spanned<String>,
    pub(super) config: Option<Spanned<PathBuf>>,
    pub(super) dir: Option<Spanned<PathBuf>>,
    pub(super) port: Option<Port>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) env: BTreeMap<Variable, String>,
    pub(super) watch: Option<Vec<Spanned<String>>>,
    pub(super) ignore: Option<Spanned<Vec<String>>>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub(super) struct Name(pub(super) String);

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub(super) struct Variable(pub(super) String);

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Port(pub(super) NonZeroU16);

pub(super) fn read(name: &str) -> Result<File, Failure> {
    let unreadable = |error| {
        Failure::new(Kind::Config, format!("cannot read {name}")).because(&error).hint(
            "it is a UTF-8 file that lists the agents: `weave init` writes one, and --file names another",
        )
    };
    let text = data::read(name).map_err(unreadable)?;
    let path = path::absolute(name).map_err(unreadable)?;
    let folder = path.parent().unwrap_or(Path::new("/")).canonicalize().map_err(unreadable)?;
    let settings: Option<Settings> = serde_saphyr::from_str(&text).map_err(|error| {
        let place = error.location().map(|location| format!(":{}", location.line())).unwrap_or_default();
        // The quoted lines are left out, since `env` may hold a secret.
        let problem = UserMessageFormatter.format_message(error.without_snippet());
        Failure::new(Kind::Config, format!("{name}{place}: {problem}")).hint(SHAPE)
    })?;
    let settings = settings.unwrap_or_default();
    match settings.agents.len() {
        0 => Err(Failure::new(Kind::Config, format!("{name} lists no agents")).hint(SHAPE)),
        1..=MAX_AGENTS => Ok(File { name: name.to_owned(), folder, settings }),
        count => {
            Err(Failure::new(Kind::Config, format!("{name} lists {count} agents; the limit is {MAX_AGENTS}")))
        }
    }
}

/// A mapping whose keys were all commented out is an empty one.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl File {
    pub(super) fn blame(&self, at: Location, problem: impl Display) -> Failure {
        Failure::new(Kind::Config, format!("{}:{}: {problem}", self.name, at.line()))
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_sound = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        match is_sound {
            true => Ok(Self(name)),
            false => Err(format!(
                "the name {name:?} must start with a lower-case letter and have only those, digits and dashes"
            )),
        }
    }
}

impl TryFrom<String> for Variable {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err("a variable is written as `NAME: value`".to_owned());
        }
        if environment::is_reserved(&name) {
            return Err(format!(
                "`weave dev` sets {name} itself; the keys `port` and `config` choose those two"
            ));
        }
        Ok(Self(name))
    }
}

impl TryFrom<String> for Port {
    type Error = &'static str;

    fn try_from(port: String) -> Result<Self, Self::Error> {
        port.parse().map(Self).map_err(|_| "`port` must be from 1 to 65535; leave it out to get a free one")
    }
}
