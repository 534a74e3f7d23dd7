//! What a policy takes in from outside, as far as its text tells.

use std::collections::BTreeSet;

use super::syntax::Span;

/// The builtins whose answer a second evaluation cannot have again.
pub(super) const FLEETING: [&str; 3] = ["time.now_ns", "io.jwt.decode_verify", "rand.intn"];

#[derive(Default)]
pub(super) struct Survey {
    input_keys: BTreeSet<String>,
    reads_whole_input: bool,
    reads_clock: bool,
    reads: Vec<Read>,
}

/// A reference into the input, or a call of a [`FLEETING`] builtin.
pub(super) struct Read {
    pub(super) span: Span,
    /// The fixed start of the reference, as in `input`, `arguments`; or the builtin's name.
    pub(super) path: Vec<String>,
}

impl Survey {
    /// Returns the read's index.
    pub(super) fn add(&mut self, span: Span, path: Vec<String>) -> usize {
        match &path[..] {
            [root] if root == "input" => self.reads_whole_input = true,
            [root, key, ..] if root == "input" => drop(self.input_keys.insert(key.clone())),
            _ => self.reads_clock |= path[0] != "rand",
        }
        path.iter().for_each(|segment| self.note_string(segment));
        self.reads.push(Read { span, path });
        self.reads.len() - 1
    }

    /// Any string may end up as a key into the input.
    pub(super) fn note_string(&mut self, text: &str) {
        self.reads_clock |= text == "timestamp";
    }

    pub(super) fn reads(&self) -> &[Read] {
        &self.reads
    }

    /// Whether the policy could tell if `key` were left out of its input.
    pub(super) fn reads_input(&self, key: &str) -> bool {
        self.reads_whole_input || self.input_keys.contains(key)
    }

    /// Whether it gives the same answer to the same input, and reads nothing that differs with each message.
    pub(super) fn is_worth_remembering(&self) -> bool {
        self.reads.iter().all(|read| read.path[0] == "input")
            && !["timestamp", "communication", "arguments", "context"].iter().any(|key| self.reads_input(key))
    }

    /// Whether an answer may change by the mere passing of time.
    pub(super) fn reads_clock(&self) -> bool {
        self.reads_clock
    }
}
