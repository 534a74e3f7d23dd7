//! Standing in memory, in the order of its changes.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
};

use weave_a2a::{ContextId, Error, Timestamp};
use weave_id::SpiffeId;

use super::{
    MAX_SUBJECTS,
    store::{EMPTY_LIFETIME, Entry},
    wire::{Standing, StandingUpdate, WatchPage},
};

const PAGE_BYTES: usize = 512 << 10;

/// Each subject's last change.
#[derive(Default)]
pub(super) struct Table {
    /// Every change up to here is known, and perhaps a few later ones.
    position: Position,
    entries: BTreeMap<u64, Entry>,
    sequences: HashMap<SpiffeId, u64>,
}

/// A place in the order of changes. The default is before the first.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) epoch: String,
    pub(super) sequence: u64,
}

/// How far a watcher has come.
pub(super) struct Cursor(Position);

impl Position {
    pub(super) fn next(self) -> Self {
        let epoch = if self.sequence == 0 { ContextId::generate().to_string() } else { self.epoch };
        Self { epoch, sequence: self.sequence + 1 }
    }

    pub(super) fn is_just_before(&self, other: &Self) -> bool {
        self.epoch == other.epoch && self.sequence + 1 == other.sequence
    }
}

impl Cursor {
    /// `None` also for a cursor so old that emptied standings may have been forgotten since.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (issued_at, rest) = split_cursor(text)?;
        let (sequence, epoch) = rest.split_once('.')?;
        let good_until = issued_at.after(EMPTY_LIFETIME / 2);
        let position = Position { epoch: epoch.to_owned(), sequence: sequence.parse().ok()? };
        (Timestamp::now() < good_until).then_some(Self(position))
    }
}

/// When a cursor was issued, and the rest of it.
pub(super) fn split_cursor(text: &str) -> Option<(Timestamp, &str)> {
    let (issued_at, rest) = text.split_once('.')?;
    Some((Timestamp::from_unix_millis(issued_at.parse().ok()?), rest))
}

impl Table {
    pub(super) fn position(&self) -> &Position {
        &self.position
    }

    pub(super) fn of(&self, subject: &SpiffeId) -> Option<&Standing> {
        Some(&self.entries.get(self.sequences.get(subject)?)?.standing)
    }

    pub(super) fn advance(&mut self, position: Position, entries: impl IntoIterator<Item = Entry>) {
        self.position = position;
        for entry in entries {
            let known = self.sequences.entry(entry.standing.subject.clone()).or_default();
            if *known < entry.sequence {
                self.entries.remove(&std::mem::replace(known, entry.sequence));
                self.entries.insert(entry.sequence, entry);
            }
        }
        let now = Timestamp::now();
        self.entries.retain(|_, entry| {
            let is_kept = entry.expires_at().is_none_or(|expiry| now < expiry);
            if !is_kept {
                self.sequences.remove(&entry.standing.subject);
            }
            is_kept
        });
    }

    pub(super) fn ensure_room_for(&self, standing: &Standing) -> Result<(), Error> {
        let is_new = self.of(&standing.subject).is_none_or(Standing::is_empty);
        if !is_new || self.entries.len() < MAX_SUBJECTS {
            return Ok(());
        }
        let now = Timestamp::now();
        let count = |wanted: &dyn Fn(Option<Timestamp>) -> bool| {
            self.entries.values().filter(|entry| wanted(entry.expires_at())).count()
        };
        let (set, emptied) = (count(&|expiry| expiry.is_none()), count(&|expiry| expiry > Some(now)));
        if set < MAX_SUBJECTS && set + emptied < 2 * MAX_SUBJECTS {
            return Ok(());
        }
        Err(Error::invalid_field(
            "subject",
            format!("the hub keeps the standing of {MAX_SUBJECTS} IDs at most"),
        ))
    }

    pub(super) fn can_continue(&self, Cursor(from): &Cursor) -> bool {
        from.epoch == self.position.epoch && from.sequence <= self.position.sequence
    }

    pub(super) fn is_at(&self, Cursor(from): &Cursor) -> bool {
        *from == self.position
    }

    /// What has changed since `cursor`, or else the start of a snapshot.
    pub(super) fn page(&self, cursor: Option<&Cursor>) -> WatchPage {
        let from = cursor.filter(|cursor| self.can_continue(cursor)).map(|Cursor(from)| from.sequence);
        let (mut standings, mut bytes, mut reached) = (Vec::new(), 0, self.position.sequence);
        for (&sequence, entry) in self.entries.range((Bound::Excluded(from.unwrap_or(0)), Bound::Unbounded)) {
            // No cursor can point among the few changes past our position, so they all go on the last page.
            if bytes >= PAGE_BYTES && sequence <= self.position.sequence {
                reached = sequence - 1;
                break;
            }
            if from.is_some() || !entry.standing.is_empty() {
                bytes += serde_json::to_vec(&entry.standing).map_or(0, |json| json.len());
                standings.push(entry.standing.clone());
            }
        }
        let cursor = format!("{}.{reached}.{}", Timestamp::now().unix_millis(), self.position.epoch);
        let update = StandingUpdate { is_snapshot: from.is_none(), standings, cursor };
        WatchPage { update, more: reached < self.position.sequence }
    }
}
