//! `message_signing`: the secret that this agent shares with its peers.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::secret;
use crate::config::{
    problem::{Checked, Problem},
    value::section,
};

const SECTION: &str = "message_signing";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MessageSigning {
    /// The file that holds the shared secret, of at least 32 bytes.
    secret_file: Option<PathBuf>,
    /// The name of the variable that holds the shared secret.
    secret_env: Option<String>,
}

impl MessageSigning {
    /// Reads the secret.
    pub(crate) fn open(&self, directory: &Path) -> Checked<weave_agent::MessageSigning> {
        let key = if self.secret_file.is_some() { "secret_file" } else { "secret_env" };
        weave_agent::MessageSigning::new(self.source(directory)?)
            .map_err(|error| Problem::new(format!("{SECTION}.{key}"), error))
    }

    pub(super) fn validate(&self) -> Checked {
        self.source(Path::new("")).map(drop)
    }

    fn source(&self, directory: &Path) -> Checked<weave_agent::SecretSource> {
        secret::required(SECTION, "secret", directory, &self.secret_file, &self.secret_env)
    }
}

/// A section whose keys were all commented out lacks its secret. It does not turn signing off.
pub(super) fn present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<MessageSigning>, D::Error> {
    section(deserializer).map(Some)
}
