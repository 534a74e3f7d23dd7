//! What is known of the writing of one file.

use std::{
    mem,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::{
    event::{Change, Event},
    events::Events,
};

/// How long a file must stay as it is after a write whose end cannot be seen.
const QUIET_TIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct WatchedFile {
    path: PathBuf,
    /// Where the path last led, without links.
    target: PathBuf,
    /// It shows the first writes to a new file.
    directory_watch: Option<i32>,
    /// It shows writes through another path, as from the host of a container that mounts the file alone.
    file_watch: Option<i32>,
    stamp: Option<Stamp>,
    state: State,
    has_new_event: bool,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Closed,
    /// It is new and nothing was written. If it has contents all the same, it is a hard link, which nobody closes.
    Created(Instant),
    Open(Instant),
    /// It changed and no event said so.
    Unobserved(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Stamp {
    inode: (u64, u64),
    length: u64,
    modified: (i64, i64),
}

impl WatchedFile {
    pub(crate) fn new(path: PathBuf, events: &Events) -> Self {
        let mut file = Self {
            target: path.clone(),
            path,
            directory_watch: None,
            file_watch: None,
            stamp: None,
            state: State::Closed,
            has_new_event: false,
        };
        file.refresh(events);
        Self { state: State::Closed, ..file }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn note(&mut self, event: &Event<'_>) {
        let is_ours = match event.name {
            Some(name) => self.directory_watch == Some(event.watch) && self.target.file_name() == Some(name),
            None => self.file_watch == Some(event.watch),
        };
        self.state = match (event.change, self.state) {
            (Change::EventsLost, State::Open(_) | State::Created(_)) => State::Unobserved(Instant::now()),
            (Change::EventsLost, _) => return,
            _ if !is_ours => return,
            (Change::Created, _) => State::Created(Instant::now()),
            (Change::Written, State::Open(since)) => State::Open(since),
            (Change::Written, _) => State::Open(Instant::now()),
            (Change::Closed | Change::Renamed, _) => State::Closed,
        };
        if matches!(event.change, Change::Created | Change::Renamed) {
            // What is still written to the file that had this name does not count.
            self.file_watch = None;
        }
        self.has_new_event = true;
    }

    /// Follows the path anew, and says whether the file has changed.
    pub(crate) fn refresh(&mut self, events: &Events) -> bool {
        let new_target = self.path.canonicalize().ok().filter(|target| *target != self.target);
        let is_relinked = new_target.map(|target| self.target = target).is_some();
        self.directory_watch = self.target.parent().and_then(|directory| events.watch(directory));
        self.file_watch = events.watch(&self.target);

        let metadata = self.target.metadata().ok();
        let stamp = metadata.as_ref().map(|metadata| Stamp {
            inode: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        });
        let (earlier, has_new_event) =
            (mem::replace(&mut self.stamp, stamp), mem::take(&mut self.has_new_event));
        match metadata.zip(stamp).filter(|_| !is_relinked) {
            None => self.state = State::Closed,
            Some((metadata, stamp)) if !has_new_event && earlier != Some(stamp) => {
                let is_same_file = earlier.is_some_and(|earlier| earlier.inode == stamp.inode);
                // A write sets both times, and a rename only this one.
                let was_renamed = (metadata.ctime(), metadata.ctime_nsec()) > stamp.modified;
                self.state = match self.state {
                    State::Open(since) if is_same_file => State::Open(since),
                    _ if was_renamed && !is_same_file => State::Closed,
                    _ => State::Unobserved(Instant::now()),
                };
            }
            Some(_) => {}
        }
        has_new_event || earlier != stamp
    }

    pub(crate) fn open_for(&self) -> Option<Duration> {
        match self.state {
            State::Open(since) => Some(since.elapsed()),
            State::Created(since) if self.stamp.is_some_and(|stamp| stamp.length == 0) => {
                Some(since.elapsed())
            }
            _ => None,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        match self.state {
            State::Unobserved(since) => since.elapsed() >= QUIET_TIME,
            _ => self.open_for().is_none(),
        }
    }
}
