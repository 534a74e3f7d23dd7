//! Only Linux reports that a file was closed.

use std::path::Path;

use crate::event::Event;

#[derive(Debug)]
pub(crate) struct Events;

impl Events {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn watch(&self, _: &Path) -> Option<i32> {
        None
    }

    pub(crate) fn drain(&self, _: impl FnMut(Event<'_>)) {}
}
