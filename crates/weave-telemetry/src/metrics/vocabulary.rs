//! Bounds the values of one label.

use std::collections::BTreeSet;

use parking_lot::RwLock;

use super::{OTHER, is_fit};

/// The values that a label may have: the first so many that are asked for. None is ever forgotten, as a
/// counter must not move from one series to another.
#[derive(Debug)]
pub struct Vocabulary {
    limit: usize,
    words: RwLock<BTreeSet<Box<str>>>,
}

impl Vocabulary {
    /// One with room for `limit` values.
    pub fn new(limit: usize) -> Self {
        Self { limit, words: RwLock::default() }
    }

    /// `value` if it is known or there is room for it, else [`OTHER`].
    pub fn admit<'a>(&self, value: &'a str) -> &'a str {
        self.admit_below(value, self.limit)
    }

    /// The same, but only the first half of the room is open to it, so such values cannot crowd out the rest.
    pub fn admit_if_spare<'a>(&self, value: &'a str) -> &'a str {
        self.admit_below(value, self.limit / 2)
    }

    /// `value` if it is known, else [`OTHER`].
    pub fn recall<'a>(&self, value: &'a str) -> &'a str {
        self.admit_below(value, 0)
    }

    /// The known values.
    pub fn words(&self) -> Vec<String> {
        self.words.read().iter().map(|word| word.to_string()).collect()
    }

    fn admit_below<'a>(&self, value: &'a str, room: usize) -> &'a str {
        {
            let words = self.words.read();
            if words.contains(value) {
                return value;
            }
            if words.len() >= room || !is_fit(value) {
                return OTHER;
            }
        }
        let mut words = self.words.write();
        if words.len() < room {
            words.insert(value.into());
        }
        if words.contains(value) { value } else { OTHER }
    }
}
