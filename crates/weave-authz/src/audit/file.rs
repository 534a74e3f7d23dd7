//! A file that several processes may append to, each in turn under its lock.

use std::{
    fs::{self, DirBuilder, File, Metadata, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use super::{
    link::{self, Head, Link, MAX_LINE_BYTES},
    rotated::{self, Removed},
    sync::Syncer,
};

const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const LOCK_RETRY: Duration = Duration::from_micros(100);
const MAX_REOPENINGS: usize = 100;
const USUAL_TAIL_BYTES: u64 = 8 << 10;

pub(super) struct LogFile {
    path: PathBuf,
    open: Option<OpenFile>,
    pub(super) syncer: Syncer,
    /// Whether we have its lock.
    is_held: bool,
    /// The last wait for the lock was in vain, so the next is not worth making.
    is_locked_out: bool,
    /// The length at which the file could not be rotated.
    stuck_at: u64,
}

struct OpenFile {
    file: Arc<File>,
    identity: (u64, u64),
    /// The length as we left it. Any other means that someone else has written.
    length: Option<u64>,
}

impl LogFile {
    pub(super) fn open(path: PathBuf, syncer: Syncer) -> io::Result<Self> {
        let open = OpenFile::at(&path, &syncer).map_err(|error| naming(&path, &error))?;
        Ok(Self { path, open: Some(open), syncer, is_held: false, is_locked_out: false, stuck_at: 0 })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Takes the lock if that needs no wait.
    pub(super) fn try_hold(&mut self) -> bool {
        self.is_held = self.open.as_ref().is_some_and(|open| open.file.try_lock().is_ok());
        self.is_held
    }

    /// Locks the file that is at the path now, and moves `head` on to what others have written.
    pub(super) fn acquire(&mut self, head: &mut Head) -> io::Result<()> {
        for _ in 0..MAX_REOPENINGS {
            let open = match &mut self.open {
                Some(open) => open,
                closed => closed.insert(OpenFile::at(&self.path, &self.syncer)?),
            };
            let patience = if self.is_locked_out { Duration::ZERO } else { LOCK_PATIENCE };
            let locked = if self.is_held { Ok(()) } else { lock(&open.file, patience) };
            (self.is_held, self.is_locked_out) = (locked.is_ok(), locked.is_err());
            locked?;
            match fs::metadata(&self.path).ok().filter(|found| identity(found) == open.identity) {
                Some(found) if open.length == Some(found.len()) => return Ok(()),
                Some(found) => {
                    let last = match last_record(&open.file)? {
                        None => rotated::earlier(&self.path)?.last().map_or(Ok(None), last_record_at)?,
                        last => last,
                    };
                    follow(head, last);
                    return open.end_torn_line(found.len());
                }
                None => {
                    follow(head, last_record(&open.file)?);
                    self.release();
                    (self.open, self.stuck_at) = (None, 0);
                }
            }
        }
        Err(io::Error::other("the file is replaced again and again"))
    }

    pub(super) fn release(&mut self) {
        self.is_held = false;
        if let Some(open) = &self.open {
            open.file.unlock().ok();
        }
    }

    /// Writes all of the lines or none. The file must be [acquired](Self::acquire).
    pub(super) fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let unlocked = || io::Error::other("the file is not locked");
        let open = self.open.as_mut().ok_or_else(unlocked)?;
        let length = open.length.take().ok_or_else(unlocked)?;
        open.file.write_all(line).inspect_err(|_| {
            // If this fails too, the next turn finds a torn line and ends it.
            open.file.set_len(length).ok();
        })?;
        open.length = Some(length + line.len() as u64);
        Ok(())
    }

    pub(super) fn has_grown_by(&self, bytes: u64) -> bool {
        self.length().saturating_sub(self.stuck_at) >= bytes
    }

    /// Gives the file's new name. One that cannot be renamed, such as a mount point, goes on growing.
    pub(super) fn set_aside(&mut self) -> Option<String> {
        let aside = rotated::set_aside(&self.path).inspect_err(|error| {
            tracing::warn!(%error, path = %self.path.display(), "the audit file cannot be rotated");
            self.stuck_at = self.length();
        });
        aside.ok().as_deref().map(rotated::name)
    }

    /// The earlier files beyond the newest `kept`, oldest first.
    pub(super) fn surplus(&self, kept: usize) -> io::Result<(Vec<PathBuf>, Vec<Removed>)> {
        let mut files = rotated::earlier(&self.path)?;
        files.truncate(files.len().saturating_sub(kept));
        let describe = |path: &PathBuf| Removed {
            file: rotated::name(path),
            last_hash: last_record_at(path).ok().flatten().map(|last| last.hash),
        };
        let described = files.iter().map(describe).collect();
        Ok((files, described))
    }

    fn length(&self) -> u64 {
        self.open.as_ref().and_then(|open| open.length).unwrap_or(0)
    }
}

impl OpenFile {
    fn at(path: &Path, syncer: &Syncer) -> io::Result<Self> {
        let (file, directories) = open_private(path)?;
        let file = Arc::new(file);
        syncer.follow(file.clone(), directories);
        Ok(Self { identity: identity(&file.metadata()?), file, length: None })
    }

    fn end_torn_line(&mut self, mut length: u64) -> io::Result<()> {
        if let Some(last_offset) = length.checked_sub(1) {
            let mut last = [0];
            self.file.read_exact_at(&mut last, last_offset)?;
            if last != *b"\n" {
                self.file.write_all(b"\n")?;
                length += 1;
            }
        }
        self.length = Some(length);
        Ok(())
    }
}

/// Opens a file to append to, and makes it and its directories for their owner alone. Also gives the directories
/// that may have a new entry.
pub(super) fn open_private(path: &Path) -> io::Result<(File, Vec<PathBuf>)> {
    let directories = path.ancestors().skip(1);
    let missing = directories.clone().take_while(|directory| !directory.exists()).count();
    if let Some(directory) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    }
    let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    Ok((file, directories.take(missing + 1).map(Path::to_owned).collect()))
}

/// Never goes back: records that were cut from the file must leave a gap.
fn follow(head: &mut Head, last: Option<Head>) {
    if let Some(last) = last.filter(|last| last.log != head.log || last.seq > head.seq) {
        *head = last;
    }
}

/// Polls, since a holder that has been stopped must not hold up every call for ever.
fn lock(file: &File, patience: Duration) -> io::Result<()> {
    let mut started = None;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock)
                if started.get_or_insert_with(Instant::now).elapsed() >= patience =>
            {
                return Err(io::Error::other("another process keeps it locked"));
            }
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_RETRY),
        }
    }
}

fn last_record_at(path: impl AsRef<Path>) -> io::Result<Option<Head>> {
    last_record(&File::open(path)?)
}

fn last_record(file: &File) -> io::Result<Option<Head>> {
    let length = file.metadata()?.len();
    let mut reach = USUAL_TAIL_BYTES;
    loop {
        let start = length.saturating_sub(reach);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        let mut links = tail.rsplit(|byte| *byte == b'\n').filter_map(|line| Link::of(link::bare(line)));
        let last = links.find(|link| link.is_intact).map(|link| link.head);
        if last.is_some() || start == 0 || tail.len() >= MAX_LINE_BYTES {
            return Ok(last);
        }
        reach *= 8;
    }
}

pub(super) fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

pub(super) fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
