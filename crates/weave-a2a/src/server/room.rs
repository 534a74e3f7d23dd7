//! The memory that large bodies share while they arrive.

use std::collections::HashMap;

use parking_lot::Mutex;

/// One sender may take this part of the room.
pub(super) const SHARES: usize = 4;

pub(super) struct Room {
    size: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_sender: HashMap<Box<str>, usize>,
}

/// What one body has taken. Dropping it gives that back.
pub(super) struct Place<'a> {
    room: &'a Room,
    sender: Option<&'a str>,
    bytes: usize,
}

impl Room {
    pub(super) fn new(size: usize) -> Self {
        Self { size, taken: Mutex::default() }
    }

    /// Without a sender, only the whole room limits it.
    pub(super) fn place<'a>(&'a self, sender: Option<&'a str>) -> Place<'a> {
        Place { room: self, sender, bytes: 0 }
    }
}

impl Place<'_> {
    /// False if there is no room for `more`.
    pub(super) fn grow(&mut self, more: usize) -> bool {
        let (size, taken) = (self.room.size, &mut *self.room.taken.lock());
        let share = self.sender.map(|sender| taken.by_sender.get(sender).map_or(more, |held| held + more));
        if taken.total + more > size || share.is_some_and(|share| share > size / SHARES) {
            return false;
        }
        taken.by_sender.extend(self.sender.map(Box::from).zip(share).filter(|_| more > 0));
        taken.total += more;
        self.bytes += more;
        true
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if self.bytes == 0 {
            return;
        }
        let taken = &mut *self.room.taken.lock();
        taken.total -= self.bytes;
        if let Some((sender, held)) = self.sender.and_then(|sender| taken.by_sender.remove_entry(sender)) {
            taken.by_sender.extend((held > self.bytes).then(|| (sender, held - self.bytes)));
        }
    }
}
