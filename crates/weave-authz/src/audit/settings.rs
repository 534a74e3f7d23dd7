use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    path::{self, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{
    AuditLog, AuditSink,
    file::{LogFile, naming},
    stream::Stream,
    sync::Syncer,
    writer::{Counters, Store},
};

/// How an [`AuditLog`] is kept. Its last four methods open one.
#[derive(Clone, Debug)]
#[must_use]
pub struct AuditSettings {
    pub(super) max_file_bytes: u64,
    pub(super) max_rotated_files: usize,
    pub(super) checkpoint_records: u64,
    pub(super) checkpoint_interval: Duration,
    pub(super) include_arguments: bool,
    pub(super) include_approvals: Option<bool>,
    pub(super) roots_file: Option<PathBuf>,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self {
            max_file_bytes: 100 << 20,
            max_rotated_files: usize::MAX,
            checkpoint_records: 1000,
            checkpoint_interval: Duration::from_secs(10),
            include_arguments: false,
            include_approvals: None,
            roots_file: None,
        }
    }
}

impl AuditSettings {
    /// The size at which a file is set aside and a new one begun; 100 MiB by default.
    pub fn max_file_bytes(self, bytes: u64) -> Self {
        Self { max_file_bytes: bytes.max(1), ..self }
    }

    /// How many files that were set aside are kept, at least one. By default none is ever removed.
    pub fn max_rotated_files(self, files: usize) -> Self {
        Self { max_rotated_files: files.max(1), ..self }
    }

    /// After how many records a checkpoint is signed; 1,000 by default.
    pub fn checkpoint_records(self, records: u64) -> Self {
        Self { checkpoint_records: records.max(1), ..self }
    }

    /// How long a record may wait for its checkpoint; ten seconds by default.
    pub fn checkpoint_interval(self, interval: Duration) -> Self {
        Self { checkpoint_interval: interval.max(Duration::from_millis(1)), ..self }
    }

    /// Keeps a call's arguments in the record of its decision, if they take no more than 16 KiB.
    pub fn include_arguments(self, include_arguments: bool) -> Self {
        Self { include_arguments, ..self }
    }

    /// Keeps the title, the action and the feedback in the records of an approval. By default a file does, since
    /// they can be [erased](AuditLog::erase) from it, and no other destination.
    pub fn include_approvals(self, include_approvals: bool) -> Self {
        Self { include_approvals: Some(include_approvals), ..self }
    }

    /// For a log in a file: a PEM file that collects the signer's [roots](super::CheckpointSigner::roots).
    pub fn roots_file(self, path: impl Into<PathBuf>) -> Self {
        Self { roots_file: Some(path.into()), ..self }
    }

    /// See [`AuditLog::file`].
    pub fn file(self, path: impl AsRef<Path>) -> io::Result<AuditLog> {
        let path = path::absolute(path)?;
        // A pipe or a device has no end to read back, and must not be renamed.
        if fs::metadata(&path).is_ok_and(|found| !found.is_file()) {
            let opened = OpenOptions::new().read(true).append(true).open(&path);
            let mut device = opened.map_err(|error| naming(&path, &error))?;
            let write = move |line: &[u8]| device.write_all(line).map_err(|error| naming(&path, &error));
            return Ok(AuditLog::of(Store::Stream(Stream::of(write)), self));
        }
        let counters = Arc::<Counters>::default();
        let file = LogFile::open(path, Syncer::start(counters.clone())?)?;
        Ok(AuditLog::counted(Store::File(file), self, counters))
    }

    /// See [`AuditLog::stdout`].
    pub fn stdout(self) -> AuditLog {
        AuditLog::of(Store::Stream(Stream::stdout()), self)
    }

    /// See [`AuditLog::stderr`].
    pub fn stderr(self) -> AuditLog {
        AuditLog::of(Store::Stream(Stream::stderr()), self)
    }

    /// See [`AuditLog::new`].
    pub fn sink(self, sink: impl AuditSink) -> AuditLog {
        AuditLog::of(Store::Sink(Box::new(sink)), self)
    }
}
