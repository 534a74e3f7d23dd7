//! What the system reports of a file.

use std::ffi::OsStr;

pub(crate) struct Event<'a> {
    pub(crate) watch: i32,
    /// Set if the watch is on a directory.
    pub(crate) name: Option<&'a OsStr>,
    pub(crate) change: Change,
}

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "there are no events"))]
pub(crate) enum Change {
    Created,
    Written,
    Closed,
    Renamed,
    EventsLost,
}
