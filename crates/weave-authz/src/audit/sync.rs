//! Brings what was written onto the disk, without holding up the writer.

use std::{
    fs::File,
    io, mem,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    thread,
};

use parking_lot::Mutex;

use super::writer::Counters;

/// Syncs a log's files, on a thread of its own or for whoever must wait for it. Cheap to clone.
#[derive(Clone)]
pub(super) struct Syncer {
    shared: Arc<Shared>,
    /// Dropping the last clone ends the thread.
    requests: mpsc::SyncSender<()>,
}

struct Shared {
    counters: Arc<Counters>,
    /// Never held during a sync, since the writer takes it.
    state: Mutex<State>,
    turn: Mutex<()>,
}

#[derive(Default)]
struct State {
    current: Option<Arc<File>>,
    /// Files and directories that need one more sync.
    files: Vec<Arc<File>>,
    directories: Vec<PathBuf>,
    /// A system reports a lost write only once, so it is kept until the writer has heard of it.
    failure: Option<String>,
}

impl Syncer {
    pub(super) fn start(counters: Arc<Counters>) -> io::Result<Self> {
        let shared = Arc::new(Shared { counters, state: Mutex::default(), turn: Mutex::default() });
        let (requests, waiting) = mpsc::sync_channel(1);
        let syncer = Self { shared: shared.clone(), requests };
        thread::Builder::new().name("weave-audit-sync".to_owned()).spawn(move || {
            for () in waiting {
                shared.sync().ok();
            }
        })?;
        Ok(syncer)
    }

    /// Makes `file` the one that records go to. `directories` hold the entries that lead to it.
    pub(super) fn follow(&self, file: Arc<File>, directories: Vec<PathBuf>) {
        let mut state = self.shared.state.lock();
        state.directories.extend(directories);
        if let Some(earlier) = state.current.replace(file) {
            state.files.push(earlier);
            self.request();
        }
    }

    /// Has another file synced once.
    pub(super) fn add(&self, file: File, directories: Vec<PathBuf>) {
        let mut state = self.shared.state.lock();
        state.files.push(Arc::new(file));
        state.directories.extend(directories);
    }

    /// Returns at once. Requests that come during a sync share the next one.
    pub(super) fn request(&self) {
        self.requests.try_send(()).ok();
    }

    /// Blocks until every record that was written before the call is on the disk.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.shared.sync()
    }

    pub(super) fn take_failure(&self) -> Option<String> {
        self.shared.state.lock().failure.take()
    }
}

impl Shared {
    fn sync(&self) -> io::Result<()> {
        let _turn = self.turn.lock();
        let written = self.counters.written.load(Relaxed);
        let (files, directories) = {
            let mut state = self.state.lock();
            if let Some(failure) = &state.failure {
                return Err(io::Error::other(failure.clone()));
            }
            if written == self.counters.synced.load(Relaxed) && state.files.is_empty() {
                return Ok(());
            }
            let mut files = mem::take(&mut state.files);
            files.extend(state.current.clone());
            (files, mem::take(&mut state.directories))
        };
        if let Err(error) = files.iter().try_for_each(|file| file.sync_data()) {
            let failure = format!("cannot sync it to the disk: {error}");
            self.state.lock().failure = Some(failure.clone());
            return Err(io::Error::other(failure));
        }
        for directory in directories {
            // Some file systems cannot sync a directory, and one may be closed to reading.
            File::open(directory).and_then(|directory| directory.sync_all()).ok();
        }
        self.counters.synced.store(written, Relaxed);
        Ok(())
    }
}
