//! A file with what the hub last said, which is replaced whole.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tempfile::NamedTempFile;
use weave_a2a::Timestamp;

use super::MemberSettings;

const VERSION: u32 = 1;

/// Why what the hub last said cannot be read or kept.
#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {}: {cause}", path.display())]
pub struct StoredError {
    verb: &'static str,
    path: PathBuf,
    cause: io::Error,
}

#[derive(Clone)]
pub(super) struct StateFile {
    directory: PathBuf,
    name: &'static str,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stored<T> {
    version: u32,
    pub(super) content: T,
    /// When the hub said it, by the hub's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) heard_at: Option<Timestamp>,
}

impl<T> Stored<T> {
    pub(super) fn new(content: T, heard_at: Option<Timestamp>) -> Self {
        Self { version: VERSION, content, heard_at }
    }
}

impl<T: DeserializeOwned> Stored<T> {
    pub(super) fn parse(bytes: &[u8]) -> io::Result<Self> {
        match serde_json::from_slice::<Stored<IgnoredAny>>(bytes)?.version {
            VERSION => Ok(serde_json::from_slice(bytes)?),
            other => Err(io::Error::other(format!("it has format {other}, and this build reads {VERSION}"))),
        }
    }
}

impl StateFile {
    pub(super) fn new(settings: &MemberSettings, name: &'static str) -> Self {
        Self { directory: settings.directory.clone(), name }
    }

    /// The default if there is no file yet.
    pub(super) fn read<T: DeserializeOwned + Default>(&self) -> Result<Stored<T>, StoredError> {
        match fs::read(self.directory.join(self.name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Stored::new(T::default(), None)),
            read => read.and_then(|bytes| Stored::parse(&bytes)).map_err(|cause| self.error("read", cause)),
        }
    }

    /// After a crash the file is the old one or the new one.
    pub(super) async fn write(
        &self,
        stored: Stored<impl Serialize + Send + 'static>,
    ) -> Result<(), StoredError> {
        let Self { directory, name } = self.clone();
        let write = move || -> io::Result<()> {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            let mut file = NamedTempFile::new_in(&directory)?;
            file.write_all(&serde_json::to_vec(&stored)?)?;
            file.as_file().sync_all()?;
            file.persist(directory.join(name))?;
            fs::File::open(&directory)?.sync_all()
        };
        let written = tokio::task::spawn_blocking(write).await.map_err(io::Error::other).flatten();
        written.map_err(|cause| self.error("write", cause))
    }

    fn error(&self, verb: &'static str, cause: io::Error) -> StoredError {
        StoredError { verb, path: self.directory.join(self.name), cause }
    }
}
