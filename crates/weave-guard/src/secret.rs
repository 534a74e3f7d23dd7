use std::{
    env, fmt,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use http::HeaderValue;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_HEADER_BYTES: usize = 16 << 10;

/// Where a token or key is kept. It is read for each request, so it can rotate. Space around it is ignored.
#[derive(Clone)]
pub struct SecretSource(Place);

#[derive(Clone)]
enum Place {
    File(PathBuf),
    Variable(String),
    Value(String),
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

    /// The secret behind `prefix`, as a header's value that stays out of logs.
    pub fn header_value(&self, prefix: &str) -> Result<HeaderValue, String> {
        let secret = self.read()?;
        let mut value = HeaderValue::try_from(format!("{prefix}{secret}"))
            .ok()
            .filter(|_| secret.is_ascii() && secret.len() <= MAX_HEADER_BYTES)
            .ok_or_else(|| format!("{self:?} must hold one line of ASCII, of at most 16 KiB"))?;
        value.set_sensitive(true);
        Ok(value)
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

/// The text of a small file, without a byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    let read = || {
        // Checked before opening, which would wait for ever on a pipe.
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return Err(io::Error::other("not a regular file of at most 1 MiB"));
        }
        io::read_to_string(File::open(path)?)
    };
    let text = read().map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
