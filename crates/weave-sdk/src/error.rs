use std::fmt;

use weave_agent::StartError;
use weave_identity::IdentityError;

/// Why a configuration cannot be used: where the setting came from, its key and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    pub(crate) origin: String,
    pub(crate) key: String,
    pub(crate) problem: String,
}

/// Why an agent or a client could not be set up from its configuration.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The configuration, or a policy that it names, is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The configured identity cannot be had.
    #[error(transparent)]
    Identity(#[from] IdentityError),
    /// The configured store cannot be opened.
    #[error("`tasks.store` cannot be opened")]
    Store(#[source] weave_a2a::BoxError),
    /// The agent could not start.
    #[error(transparent)]
    Start(#[from] StartError),
}

impl ConfigError {
    /// The full key at fault, such as `server.port`, unless it is the whole file.
    pub fn key(&self) -> Option<&str> {
        Some(self.key.as_str()).filter(|key| !key.is_empty())
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { origin, key, problem } = self;
        let text = match self.key() {
            Some(_) => format!("{origin}: `{key}`: {problem}"),
            None => format!("{origin}: {problem}"),
        };
        // Keys and values are quoted from the file, and must not steer the terminal that shows them.
        f.write_str(&text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}"))
    }
}
