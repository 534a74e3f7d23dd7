//! File events, from inotify.

use std::{ffi::OsStr, mem::MaybeUninit, os::fd::OwnedFd, os::unix::ffi::OsStrExt, path::Path};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::event::{Change, Event};

/// The kernel's default length of the queue. Without a bound, a busy neighbour could keep a poll going.
const MAX_EVENTS: usize = 16_384;

/// Reports nothing if the user has no inotify instance left.
#[derive(Debug)]
pub(crate) struct Events(Option<OwnedFd>);

impl Events {
    pub(crate) fn new() -> Self {
        Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
    }

    /// A file or directory keeps its number when it is watched again. The watch ends when it is deleted.
    pub(crate) fn watch(&self, path: &Path) -> Option<i32> {
        let changes =
            WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO;
        inotify::add_watch(self.0.as_ref()?, path, changes | WatchFlags::EXCL_UNLINK).ok()
    }

    pub(crate) fn drain(&self, mut note: impl FnMut(Event<'_>)) {
        let Some(queue) = &self.0 else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(queue, &mut buffer);
        for count in 0.. {
            if count >= MAX_EVENTS && reader.is_buffer_empty() {
                return;
            }
            let Ok(event) = reader.next() else { return };
            let change = match event.events() {
                flags if flags.contains(ReadFlags::QUEUE_OVERFLOW) => Change::EventsLost,
                flags if flags.contains(ReadFlags::CREATE) => Change::Created,
                flags if flags.contains(ReadFlags::MODIFY) => Change::Written,
                flags if flags.contains(ReadFlags::CLOSE_WRITE) => Change::Closed,
                flags if flags.contains(ReadFlags::MOVED_TO) => Change::Renamed,
                _ => continue,
            };
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            note(Event { watch: event.wd(), name, change });
        }
    }
}
