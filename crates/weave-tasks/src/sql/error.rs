use std::{cmp::Ordering, path::PathBuf};

use weave_a2a::BoxError;

/// Why a store could not be opened. It never holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The URL cannot be used, for the reason given.
    #[error("the PostgreSQL URL {0}")]
    Url(String),
    /// Another process has the file open.
    #[error("{} is in use by another process; stop that one, or use PostgreSQL to run replicas", .0.display())]
    InUse(PathBuf),
    /// The file or schema belongs to something else. It is left as it was.
    #[error("{0} is not a Weave task store")]
    Foreign(String),
    /// A later release wrote the store. It is left as it was.
    #[error("{store} has format {found}, newer than this release's {supported}; upgrade Weave")]
    #[non_exhaustive]
    Newer {
        /// The file or schema.
        store: String,
        /// Its format.
        found: i64,
        /// The latest format that this release knows.
        supported: i64,
    },
    /// It cannot be reached, read or written now.
    #[error("{store} cannot be opened")]
    #[non_exhaustive]
    Unavailable {
        /// The file or schema.
        store: String,
        /// The cause.
        source: BoxError,
    },
}

impl OpenError {
    pub(super) fn unavailable(store: impl ToString, source: impl Into<BoxError>) -> Self {
        Self::Unavailable { store: store.to_string(), source: source.into() }
    }
}

/// The migrations that a store of format `found` lacks. A format is a count of migrations.
pub(super) fn missing_migrations(
    all: &'static [&'static str],
    found: i64,
    store: impl ToString,
) -> Result<&'static [&'static str], OpenError> {
    let supported = all.len() as i64;
    match found.cmp(&supported) {
        _ if found < 0 => Err(OpenError::Foreign(store.to_string())),
        Ordering::Greater => Err(OpenError::Newer { store: store.to_string(), found, supported }),
        Ordering::Less | Ordering::Equal => Ok(&all[found as usize..]),
    }
}
