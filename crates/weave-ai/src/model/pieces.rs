//! The text of an answer as it may be shown: without the `<think>` blocks at its start, and without the key.

use std::mem;

use crate::mask::Mask;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Holds text back while it could be the start of a tag or of the key.
pub(super) struct Pieces<'a> {
    mask: &'a Mask,
    stage: Stage,
    held: String,
}

#[derive(PartialEq)]
enum Stage {
    Start,
    Thought,
    AfterThought,
    Answer,
}

impl<'a> Pieces<'a> {
    pub(super) fn new(mask: &'a Mask, may_think: bool) -> Self {
        Self { mask, stage: if may_think { Stage::Start } else { Stage::Answer }, held: String::new() }
    }

    /// Gives what may be shown now.
    pub(super) fn push(&mut self, piece: &str) -> String {
        self.held += piece;
        while self.advance() {}
        if self.stage != Stage::Answer {
            return String::new();
        }
        let mut shown = self.mask.text(&self.held);
        self.held = shown.split_off(shown.len() - self.mask.unfinished_bytes(&shown));
        shown
    }

    /// Gives what is left once the answer is over.
    pub(super) fn finish(&mut self) -> String {
        if self.stage == Stage::Thought { String::new() } else { mem::take(&mut self.held) }
    }

    /// Drops what is known to be thought. Says whether a new stage has begun.
    fn advance(&mut self) -> bool {
        if self.stage == Stage::AfterThought {
            self.held = self.held.trim_start().into();
        }
        self.stage = match (&self.stage, self.held.trim_start()) {
            (Stage::Answer, _) => return false,
            (Stage::Thought, _) => {
                let close = self.held.find(CLOSE);
                let unneeded = || self.held.floor_char_boundary(self.held.len().saturating_sub(CLOSE.len()));
                self.held.drain(..close.map_or_else(unneeded, |at| at + CLOSE.len()));
                if close.is_none() {
                    return false;
                }
                Stage::AfterThought
            }
            (_, start) if start.starts_with(OPEN) => Stage::Thought,
            (_, start) if OPEN.starts_with(start) => return false,
            _ => Stage::Answer,
        };
        true
    }
}
