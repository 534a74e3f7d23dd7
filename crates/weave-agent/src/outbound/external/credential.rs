use std::{env, fmt, path::PathBuf};

use http::{HeaderName, HeaderValue};

use super::{ExternalError, read_text};

const MAX_SECRET_BYTES: usize = 16 << 10;

/// Where a token or key is kept. It is read for each request, so it can rotate. Space around it is ignored.
#[derive(Clone)]
pub struct SecretSource(Place);

#[derive(Clone)]
enum Place {
    File(PathBuf),
    Variable(String),
    Value(String),
}

#[derive(Debug, Clone)]
pub(super) struct Credential {
    pub(super) header: HeaderName,
    pub(super) prefix: &'static str,
    pub(super) secret: SecretSource,
}

impl SecretSource {
    /// A file that holds nothing else.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Place::File(path.into()))
    }

    /// The environment variable with this name.
    pub fn env(variable: impl Into<String>) -> Self {
        Self(Place::Variable(variable.into()))
    }

    /// The secret itself, for a program that has it from elsewhere.
    pub fn value(secret: impl Into<String>) -> Self {
        Self(Place::Value(secret.into()))
    }

    /// The secret, or why there is none.
    pub fn read(&self) -> Result<String, String> {
        let text = match &self.0 {
            Place::Value(secret) => secret.clone(),
            Place::File(path) => read_text(path)?,
            Place::Variable(name) => {
                env::var(name).map_err(|_| format!("{self:?} is not set, or is not text"))?
            }
        };
        match text.trim() {
            "" => Err(format!("{self:?} is empty")),
            secret => Ok(secret.to_owned()),
        }
    }
}

/// A variable's name is never shown: a secret is easily pasted where the name belongs.
impl fmt::Debug for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::File(path) => path.display().fmt(f),
            Place::Variable(_) => f.write_str("the environment variable"),
            Place::Value(_) => f.write_str("the given value"),
        }
    }
}

impl Credential {
    pub(super) fn read(&self) -> Result<(HeaderName, HeaderValue), ExternalError> {
        let unfit = |problem| ExternalError::Credential(format!("{:?} {problem}", self.secret));
        let secret = self.secret.read().map_err(ExternalError::Credential)?;
        let mut value = HeaderValue::try_from(format!("{}{secret}", self.prefix))
            .ok()
            .filter(|_| secret.is_ascii() && secret.len() <= MAX_SECRET_BYTES)
            .ok_or_else(|| unfit("must hold one line of ASCII, of at most 16 KiB"))?;
        value.set_sensitive(true);
        Ok((self.header.clone(), value))
    }
}
