use std::{
    fs::{self, File, Metadata, OpenOptions},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
    time::{Duration, Instant},
};

use super::AuditSink;

/// Looking at the path for every record would double the system calls of a decision.
const ROTATION_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct FileSink {
    path: PathBuf,
    /// Empty after a failure, so that the next record starts afresh and mends a torn line.
    open: Option<OpenFile>,
}

impl FileSink {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let path = path::absolute(path)?;
        let open = OpenFile::at(&path).map_err(|error| naming(&path, &error))?;
        Ok(Self { path, open: Some(open) })
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let current = self.open.take().and_then(|open| open.if_still_at(&self.path));
        let mut open = current.map_or_else(|| OpenFile::at(&self.path), Ok)?;
        open.file.write_all(line)?;
        self.open = Some(open);
        Ok(())
    }
}

impl AuditSink for FileSink {
    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        self.append(line).map_err(|error| naming(&self.path, &error))
    }
}

struct OpenFile {
    file: File,
    identity: (u64, u64),
    checked: Instant,
}

impl OpenFile {
    fn at(path: &Path) -> io::Result<Self> {
        if let Some(directory) = path.parent() {
            fs::create_dir_all(directory)?;
        }
        let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        let metadata = file.metadata()?;
        if let Some(last_offset) = metadata.len().checked_sub(1) {
            let mut last = [0];
            file.read_exact_at(&mut last, last_offset)?;
            if last != *b"\n" {
                file.write_all(b"\n")?;
            }
        }
        Ok(Self { file, identity: identity(&metadata), checked: Instant::now() })
    }

    fn if_still_at(self, path: &Path) -> Option<Self> {
        if self.checked.elapsed() < ROTATION_CHECK_INTERVAL {
            return Some(self);
        }
        let found = fs::metadata(path).ok()?;
        (identity(&found) == self.identity).then(|| Self { checked: Instant::now(), ..self })
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
