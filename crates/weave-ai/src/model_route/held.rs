//! The part of an answer that has arrived and cannot be passed on yet.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{AiError, AiErrorKind, web::Line};

/// What all answers may hold together.
pub(super) const SHARED_BYTES: usize = 256 << 20;
/// This much is held whatever others hold.
const SMALL_BYTES: usize = 64 << 10;

pub(super) struct Held {
    bytes: BytesMut,
    limit: usize,
    room: Arc<Semaphore>,
    /// For the most that it has held.
    share: Option<OwnedSemaphorePermit>,
}

impl Held {
    pub(super) fn new(limit: usize, room: Arc<Semaphore>) -> Self {
        Self { bytes: BytesMut::new(), limit, room, share: None }
    }

    pub(super) fn push(&mut self, piece: &[u8], line: &Line) -> Result<(), AiError> {
        let size = self.bytes.len() + piece.len();
        if size > self.limit {
            return Err(line.too_large(self.limit));
        }
        let covered = SMALL_BYTES + self.share.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if let Some(missing) = size.checked_sub(covered).and_then(|it| u32::try_from(it).ok()) {
            let crowded =
                |_| AiError::new(AiErrorKind::TooLarge, "too many large answers are arriving at once");
            let more = self.room.clone().try_acquire_many_owned(missing).map_err(crowded)?;
            match &mut self.share {
                Some(share) => share.merge(more),
                None => self.share = Some(more),
            }
        }
        self.bytes.extend_from_slice(piece);
        Ok(())
    }

    /// All that it holds, and then `last`.
    pub(super) fn take_with(&mut self, last: Bytes, line: &Line) -> Result<Bytes, AiError> {
        if self.bytes.is_empty() {
            return Ok(last);
        }
        self.push(&last, line).map(|()| self.bytes.split().freeze())
    }
}
