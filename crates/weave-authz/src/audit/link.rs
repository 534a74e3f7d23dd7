//! The end of each line, which ties it to the line before.

use std::{fmt, io::Write};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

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
}

impl Head {
    pub(super) fn of_new_chain() -> Self {
        Self { log: Hex::of(Uuid::new_v4().as_bytes()), seq: 0, hash: Hex([b'0'; 64]) }
    }

    /// Adds `record`, a JSON object, to `line` as the next line of the chain, and gives the head that follows.
    pub(super) fn extend(&self, record: &[u8], line: &mut Vec<u8>) -> std::io::Result<Self> {
        let seq = self.seq.saturating_add(1);
        let start = line.len();
        for part in [record.strip_suffix(b"}").unwrap_or(record), LOG, &self.log.0, SEQ] {
            line.extend_from_slice(part);
        }
        write!(line, "{seq}")?;
        for part in [PREV, &self.hash.0, b"\""] {
            line.extend_from_slice(part);
        }
        let hash = Hex::of(digest(&SHA256, &line[start..]).as_ref());
        for part in [HASH, &hash.0, CLOSING, b"\n"] {
            line.extend_from_slice(part);
        }
        if line.len() - start > MAX_LINE_BYTES {
            return Err(std::io::Error::other(format!("the record is over {MAX_LINE_BYTES} bytes")));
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
        let rest = rest.strip_suffix(PREV)?;
        let (rest, digits) = rest.split_at(rest.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
        let seq = str::from_utf8(digits).ok()?.parse().ok().filter(|seq| (1..1 << 63).contains(seq))?;
        let (rest, log) = Hex::split_last(rest.strip_suffix(SEQ)?)?;
        rest.strip_suffix(LOG)?;
        let is_intact = Hex::of(digest(&SHA256, hashed).as_ref()) == hash;
        Some(Self { head: Head { log, seq, hash }, prev, is_intact })
    }
}

/// The line without what an editor or a copy to another system may put around it.
pub(super) fn bare(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

impl<const N: usize> Hex<N> {
    fn of(bytes: &[u8]) -> Self {
        let digit = |index: usize| bytes[index / 2] >> (4 - index % 2 * 4) & 15;
        Self(std::array::from_fn(|index| b"0123456789abcdef"[usize::from(digit(index))]))
    }

    fn split_last(text: &[u8]) -> Option<(&[u8], Self)> {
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
