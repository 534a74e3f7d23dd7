//! A task's entries in memory.

use std::iter;

use bytes::{Buf, BufMut, Bytes};

/// Above this, the room that packing saves is not worth copying the entries on each read.
const MAX_PACKED_BYTES: usize = 8 << 10;

pub(super) enum Entries {
    Loose(Vec<Bytes>),
    /// Each entry after its length. Most tasks are small and have ended, and then take one allocation.
    Packed(Box<[u8]>),
}

impl Entries {
    pub(super) fn read(&self, skip: usize, limit: usize) -> Vec<Bytes> {
        match self {
            Self::Loose(entries) => entries.iter().skip(skip).take(limit).cloned().collect(),
            Self::Packed(packed) => {
                let mut rest = Bytes::copy_from_slice(packed);
                let entries = iter::from_fn(|| {
                    let length = rest.try_get_u16().ok()?;
                    Some(rest.split_to(length.into()))
                });
                entries.skip(skip).take(limit).collect()
            }
        }
    }

    pub(super) fn extend(&mut self, mut more: Vec<Bytes>) {
        match self {
            _ if more.is_empty() => {}
            Self::Loose(entries) if entries.is_empty() => *entries = more,
            Self::Loose(entries) => entries.append(&mut more),
            Self::Packed(_) => *self = Self::Loose([self.read(0, usize::MAX), more].concat()),
        }
    }

    pub(super) fn pack(&mut self) {
        let Self::Loose(entries) = self else { return };
        let size = entries.iter().map(|entry| size_of::<u16>() + entry.len()).sum();
        if size <= MAX_PACKED_BYTES {
            let mut packed = Vec::with_capacity(size);
            for entry in entries {
                packed.put_u16(entry.len() as u16);
                packed.put_slice(entry);
            }
            *self = Self::Packed(packed.into());
        }
    }
}
