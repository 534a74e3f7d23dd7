//! The part of a record that can be erased.
//!
//! It stands last among the record's members, and the hash passes over it. What is hashed instead is its length and
//! its SHA-256, which say nothing once the salt inside it is gone:
//!
//! ```text
//! {"version":2,…,"erased":0,"salt":"…","arguments":{…}    ,"payload_bytes":256,"commitment":"…","log":…}
//! {"version":2,…,"erased":1                               ,"payload_bytes":256,"commitment":"…","log":…}
//! ```
//!
//! So it is erased in place. No byte moves, and those who append to the file need not know.

use std::{io::Write, ops::Range};

use aws_lc_rs::rand;
use serde::{Serialize, de::IgnoredAny, ser::Error};

use super::link::{Hash, split_number};

/// The format of a record that has a payload.
pub(super) const VERSION: u8 = 2;
pub(super) const OPENING: &[u8] = br#"{"version":2,"event_type":""#;

/// These differ in one byte, so no crash can leave a payload between the two.
const KEPT: &[u8] = br#","erased":0"#;
pub(super) const ERASED: &[u8] = br#","erased":1"#;
const SALT: &[u8] = br#","salt":""#;
const LENGTH: &[u8] = br#","payload_bytes":"#;
const COMMITMENT: &[u8] = br#","commitment":""#;
/// The length stays, and an exact one would tell `true` from `false`.
const BLOCK_BYTES: usize = 256;

/// Where a line's payload is, and what has become of it.
pub(super) struct Payload {
    pub(super) range: Range<usize>,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Kept,
    Edited,
    /// Marked as erased, and not yet overwritten.
    Marked,
    Erased,
}

/// Adds the members of the object `payload` to `record`, which has none yet.
pub(super) fn attach(record: &[u8], payload: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut salt = [0; 16];
    rand::fill(&mut salt).map_err(|_| serde_json::Error::custom("there are no random bytes for a salt"))?;
    let mut line = [OPENING, &record[OPENING.len()..record.len() - 1]].concat();
    let (start, members) = (line.len(), serde_json::to_vec(payload)?);
    for part in [KEPT, SALT, hex::encode(salt).as_bytes(), b"\",", &members[1..members.len() - 1]] {
        line.extend_from_slice(part);
    }
    let length = (line.len() - start).next_multiple_of(BLOCK_BYTES);
    line.resize(start + length, b' ');
    let commitment = Hash::of_parts([&line[start..]]);
    line.extend([LENGTH, length.to_string().as_bytes(), COMMITMENT].concat());
    write!(line, "{commitment}\"}}").map_err(serde_json::Error::io)?;
    Ok(line)
}

/// The place of the payload among a record's `members`, which are its line up to the link, and its commitment.
pub(super) fn locate(members: &[u8]) -> Option<(Range<usize>, Hash)> {
    members.strip_prefix(OPENING)?;
    let (rest, commitment) = Hash::split_last(members.strip_suffix(b"\"")?)?;
    let (rest, length) = split_number(rest.strip_suffix(COMMITMENT)?)?;
    let (end, length) = (rest.strip_suffix(LENGTH)?.len(), usize::try_from(length).ok()?);
    let start = end.checked_sub(length).filter(|start| *start > OPENING.len() && length >= BLOCK_BYTES)?;
    Some((start..end, commitment))
}

impl Payload {
    pub(super) fn among(members: &[u8]) -> Option<Self> {
        let (range, commitment) = locate(members)?;
        let state = match members[range.clone()].strip_prefix(ERASED) {
            Some(rest) => State::of_marked(rest),
            None if Hash::of_parts([&members[range.clone()]]) == commitment => State::Kept,
            None => State::Edited,
        };
        Some(Self { range, state })
    }

    /// What a crash left of a payload, if `line` was cut short after its start.
    pub(super) fn of_torn(line: &[u8]) -> Option<Self> {
        line.strip_prefix(OPENING)?;
        let start = line.windows(KEPT.len()).position(|window| window == KEPT || window == ERASED)?;
        let is_cut_short = |json| serde_json::from_slice::<IgnoredAny>(json).is_err_and(|it| it.is_eof());
        let state = match line[start..].strip_prefix(ERASED) {
            Some(rest) => State::of_marked(rest),
            None if is_cut_short(without_final_zeros(line)) => State::Kept,
            None => return None,
        };
        Some(Self { range: start..line.len(), state })
    }

    /// `line` as it is once this payload is erased.
    pub(super) fn erased_from(&self, line: &[u8]) -> Vec<u8> {
        [&line[..self.range.start], &blank(self.range.len()), &line[self.range.end..]].concat()
    }
}

impl State {
    fn of_marked(rest: &[u8]) -> Self {
        if rest.iter().all(|byte| *byte == b' ') { Self::Erased } else { Self::Marked }
    }
}

/// An erased payload of this length.
pub(super) fn blank(length: usize) -> Vec<u8> {
    let mut blank = ERASED.to_vec();
    blank.resize(length, b' ');
    blank
}

/// After a loss of power, a file can end in zeros.
pub(super) fn without_final_zeros(line: &[u8]) -> &[u8] {
    &line[..line.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}
