//! What a policy takes in from outside, as far as its text tells.

use std::collections::{BTreeSet, HashSet};

use super::syntax::Span;
use crate::document::KEYS;

/// The builtins whose answer a second evaluation cannot have again.
pub(super) const FLEETING: [&str; 3] = ["time.now_ns", "io.jwt.decode_verify", "rand.intn"];

#[derive(Default)]
pub(super) struct Survey {
    reads_clock: bool,
    reads: Vec<Read>,
    strings: HashSet<Box<str>>,
}

/// A reference into the input, or a call of a [`FLEETING`] builtin.
pub(super) struct Read {
    pub(super) span: Span,
    /// The fixed start of the reference, as in `input`, `arguments`; or the builtin's name.
    pub(super) path: Vec<String>,
}

/// Some of the input's keys, as a bit for each place in [`KEYS`]. One more bit stands for a [`FLEETING`] builtin.
#[derive(Clone, Copy, Default)]
pub(super) struct InputKeys(u32);

impl InputKeys {
    const FLEETING: Self = Self(1 << KEYS.len());
    const ALL: Self = Self(Self::FLEETING.0 - 1);

    fn named(key: &str) -> Self {
        Self(KEYS.iter().position(|known| *known == key).map_or(0, |index| 1 << index))
    }

    pub(super) fn has(self, index: usize) -> bool {
        self.0 & 1 << index != 0
    }

    /// Whether nothing among them differs with each message or each moment.
    pub(super) fn is_stable(self) -> bool {
        self.0 & (Self::FLEETING.0 | crate::document::CHANGING_KEYS) == 0
    }
}

impl FromIterator<Self> for InputKeys {
    fn from_iter<T: IntoIterator<Item = Self>>(all: T) -> Self {
        Self(all.into_iter().fold(0, |union, keys| union | keys.0))
    }
}

impl Survey {
    /// Returns the read's index.
    pub(super) fn add(&mut self, span: Span, path: Vec<String>) -> usize {
        self.reads_clock |= !matches!(&*path[0], "input" | "rand");
        path.iter().for_each(|segment| self.note_string(segment));
        self.reads.push(Read { span, path });
        self.reads.len() - 1
    }

    /// Any string may end up as a key into the input.
    pub(super) fn note_string(&mut self, text: &str) {
        self.reads_clock |= text == "timestamp";
        self.strings.insert(text.into());
    }

    /// Whether `text` is written out in the policy.
    pub(super) fn has_string(&self, text: &str) -> bool {
        self.strings.contains(text)
    }

    pub(super) fn reads(&self) -> &[Read] {
        &self.reads
    }

    /// What the reads with these indexes take in.
    pub(super) fn keys_of(&self, reads: impl Iterator<Item = usize>) -> InputKeys {
        let keys = reads.map(|index| match &self.reads[index].path[..] {
            [root] if root == "input" => InputKeys::ALL,
            [root, key, ..] if root == "input" => InputKeys::named(key),
            _ => InputKeys::FLEETING,
        });
        keys.collect()
    }

    /// The members of `input.arguments` that are read, unless some read may reach any.
    pub(super) fn argument_members(&self) -> Option<BTreeSet<String>> {
        let mut members = BTreeSet::new();
        for read in self.reads.iter().filter(|read| read.path[0] == "input") {
            if read.path.get(1).is_none_or(|key| key == "arguments") {
                members.insert(read.path.get(2)?.clone());
            }
        }
        Some(members)
    }

    /// Whether an answer may change by the mere passing of time.
    pub(super) fn reads_clock(&self) -> bool {
        self.reads_clock
    }
}
