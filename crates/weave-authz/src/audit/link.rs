//! The end of each line, which ties it to the line before.

use std::{
    fmt,
    io::{self, BufRead, Read, Write},
};

use aws_lc_rs::digest::{Context, SHA256, digest};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

use super::payload::{self, Payload, State};

/// The format of a record with no payload.
pub(super) const VERSION: u8 = 1;
/// How every record of this version begins.
pub(super) const OPENING: &[u8] = br#"{"version":1,"event_type":""#;
pub(super) const MAX_LINE_BYTES: usize = 32 << 20;

const LOG: &[u8] = br#","log":""#;
const SEQ: &[u8] = br#"","seq":"#;
const PREV: &[u8] = br#","prev":""#;
const HASH: &[u8] = br#","hash":""#;
const CLOSING: &[u8] = br#""}"#;

/// `N` digits of lower-case hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Hex<const N: usize>([u8; N]);

/// Names one chain, since several may share a stream.
pub(super) type LogId = Hex<16>;
pub(super) type Hash = Hex<64>;

/// The latest record of a chain. Before the first, `seq` is 0.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) log: LogId,
    pub(super) seq: u64,
    pub(super) hash: Hash,
}

/// What a line says of its place in a chain.
pub(super) struct Link {
    pub(super) head: Head,
    pub(super) prev: Hash,
    /// Whether the hash is that of the line.
    pub(super) is_intact: bool,
    pub(super) payload: Option<Payload>,
}

impl Head {
    pub(super) fn of_new_chain() -> Self {
        Self { log: Hex::of(Uuid::new_v4().as_bytes()), seq: 0, hash: Hex([b'0'; 64]) }
    }

    /// Adds `record`, a JSON object, to `line` as the next line of the chain, and gives the head that follows.
    pub(super) fn extend(&self, record: &[u8], line: &mut Vec<u8>) -> io::Result<Self> {
        let seq = self.seq.saturating_add(1);
        let start = line.len();
        let members = record.strip_suffix(b"}").unwrap_or(record);
        for part in [members, LOG, &self.log.0, SEQ] {
            line.extend_from_slice(part);
        }
        write!(line, "{seq}")?;
        for part in [PREV, &self.hash.0, b"\""] {
            line.extend_from_slice(part);
        }
        let hash = hash_of(&line[start..], members);
        for part in [HASH, &hash.0, CLOSING, b"\n"] {
            line.extend_from_slice(part);
        }
        if line.len() - start > MAX_LINE_BYTES {
            return Err(io::Error::other(format!("the record is over {MAX_LINE_BYTES} bytes")));
        }
        Ok(Self { log: self.log, seq, hash })
    }
}

impl Link {
    /// Reads the end of a [`bare`] line.
    pub(super) fn of(line: &[u8]) -> Option<Self> {
        let (rest, hash) = Hex::split_last(line.strip_suffix(CLOSING)?)?;
        let hashed = rest.strip_suffix(HASH)?;
        let (rest, prev) = Hex::split_last(hashed.strip_suffix(b"\"")?)?;
        let (rest, seq) =
            split_number(rest.strip_suffix(PREV)?).filter(|(_, seq)| (1..1 << 63).contains(seq))?;
        let (rest, log) = Hex::split_last(rest.strip_suffix(SEQ)?)?;
        let members = rest.strip_suffix(LOG)?;
        let (is_intact, payload) = (hash_of(hashed, members) == hash, Payload::among(members));
        Some(Self { head: Head { log, seq, hash }, prev, is_intact, payload })
    }
}

/// The hash of a line, which begins with `members`. A payload among them is left out.
fn hash_of(line: &[u8], members: &[u8]) -> Hash {
    match payload::locate(members) {
        Some((range, _)) => Hash::of_parts([&line[..range.start], &line[range.end..]]),
        None => Hex::of(digest(&SHA256, line).as_ref()),
    }
}

/// The type of the record that `line` begins, if it is of a known format.
pub(super) fn event_type(line: &[u8]) -> Option<&[u8]> {
    let rest = line.strip_prefix(OPENING).or_else(|| line.strip_prefix(payload::OPENING))?;
    rest.split(|byte| *byte == b'"').next()
}

/// Whether `line` is the start of a record, as a crash leaves it.
pub(super) fn is_torn(line: &[u8]) -> bool {
    let line = payload::without_final_zeros(line);
    let is_cut_short = serde_json::from_slice::<de::IgnoredAny>(line).is_err_and(|error| error.is_eof());
    // Its payload may have been half overwritten since.
    let is_marked =
        || !line.ends_with(CLOSING) && Payload::of_torn(line).is_some_and(|it| it.state == State::Marked);
    is_cut_short && (line.starts_with(br#"{"version":"#) || OPENING.starts_with(line)) || is_marked()
}

/// Reads the next line into `line`. Gives its length, which is 0 at the end, and whether it could be a record's.
pub(super) fn read_line(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<(usize, bool)> {
    line.clear();
    let mut bounded = file.by_ref().take(MAX_LINE_BYTES as u64 + 8);
    let length = bounded.read_until(b'\n', line)?;
    match bounded.limit() == 0 && !line.ends_with(b"\n") {
        true => Ok((length + file.skip_until(b'\n')?, false)),
        false => Ok((length, true)),
    }
}

/// Takes a whole number off the end of `text`.
pub(super) fn split_number(text: &[u8]) -> Option<(&[u8], u64)> {
    let (rest, digits) = text.split_at(text.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
    Some((rest, str::from_utf8(digits).ok()?.parse().ok()?))
}

/// The line without what an editor or a copy to another system may put around it.
pub(super) fn bare(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

impl Hash {
    /// The SHA-256 of the parts, one after the other.
    pub(super) fn of_parts<const N: usize>(parts: [&[u8]; N]) -> Self {
        let mut context = Context::new(&SHA256);
        parts.into_iter().for_each(|part| context.update(part));
        Self::of(context.finish().as_ref())
    }
}

impl<const N: usize> Hex<N> {
    fn of(bytes: &[u8]) -> Self {
        let digit = |index: usize| bytes[index / 2] >> (4 - index % 2 * 4) & 15;
        Self(std::array::from_fn(|index| b"0123456789abcdef"[usize::from(digit(index))]))
    }

    pub(super) fn split_last(text: &[u8]) -> Option<(&[u8], Self)> {
        let (rest, digits) = text.split_last_chunk::<N>()?;
        digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')).then_some((rest, Self(*digits)))
    }

    pub(super) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl<const N: usize> fmt::Display for Hex<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl<const N: usize> Serialize for Hex<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de, const N: usize> Deserialize<'de> for Hex<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Self::split_last(String::deserialize(deserializer)?.as_bytes()) {
            Some(([], hex)) => Ok(hex),
            _ => Err(de::Error::custom(format!("expected {N} hexadecimal digits"))),
        }
    }
}
