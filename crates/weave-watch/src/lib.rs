//! Tells whether a file is still being written, so that a program that reloads it never adopts half of it.
//!
//! On Linux, file events show any writer on this machine from its first write to its close, and `/proc` shows the
//! writers that began earlier. A change that neither explains, as over NFS, is finished after five quiet seconds.

mod event;
#[cfg_attr(not(target_os = "linux"), path = "no_events.rs")]
mod events;
mod file;
mod processes;
mod replace;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use self::{events::Events, file::WatchedFile};
pub use self::{processes::writers, replace::replace_file};

/// Follows the writes to some files, through any symbolic links.
#[derive(Debug)]
pub struct WriteWatch {
    events: Events,
    files: Vec<WatchedFile>,
}

impl WriteWatch {
    /// Starts to watch `paths`, which need not exist.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let events = Events::new();
        let files = paths.into_iter().map(|path| WatchedFile::new(path.into(), &events)).collect();
        Self { events, files }
    }

    /// Catches up, and says whether any file was written or replaced since the last call. It does not wait.
    pub fn poll(&mut self) -> bool {
        self.events.drain(|event| self.files.iter_mut().for_each(|file| file.note(&event)));
        self.files.iter_mut().fold(false, |is_changed, file| file.refresh(&self.events) | is_changed)
    }

    /// How long a writer has kept `path` open, if one had it open at the last poll.
    pub fn open_for(&self, path: &Path) -> Option<Duration> {
        self.files.iter().find(|file| file.path() == path)?.open_for()
    }

    /// A file that may not be whole yet. This looks through every process, so ask only after a change.
    pub fn unfinished(&self) -> Option<&Path> {
        let seen = self.files.iter().find(|file| !file.is_finished()).map(WatchedFile::path);
        seen.or_else(|| Some(writers(self.files.iter().map(WatchedFile::path)).first()?.0))
    }
}
