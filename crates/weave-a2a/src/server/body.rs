use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use weave_quota::{Allocation, Held, Quota};

use crate::{
    BoxError, Error, ErrorKind,
    values::{MAX_OTHER_VALUES, Values},
};

const DISCARD_TIME: Duration = Duration::from_secs(2);
/// A body this small is read whatever others hold.
pub(super) const SMALL_BYTES: usize = 16 << 10;
const SHARED_BYTES: usize = 128 << 20;
/// One sender may take this part of what is shared.
const SHARES: usize = 4;
/// Rows and lists of numbers take more than this for each value.
const BYTES_PER_VALUE: usize = 8;
const CROWDED_WAIT: Duration = Duration::from_secs(1);

/// Reads whole request bodies, each within a size and a time, and all within one budget.
pub(super) struct Bodies {
    max_bytes: usize,
    pub(super) timeout: Duration,
    shared_bytes: usize,
    /// The bytes of the large bodies that are arriving or wait, by their sender if that is known.
    arriving: Quota<Option<Box<str>>>,
}

/// A large body's part of the budget.
pub(super) type Share = Option<Allocation<Option<Box<str>>>>;

struct Counted(Bytes, #[expect(dead_code, reason = "dropping it frees the share")] Share);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) fn holding_share((body, share): (Bytes, Share)) -> Bytes {
    if share.is_some() { Bytes::from_owner(Counted(body, share)) } else { body }
}

impl Bodies {
    pub(super) fn new(max_bytes: usize, timeout: Duration) -> Self {
        let shared_bytes = max_bytes.saturating_mul(SHARES).max(SHARED_BYTES);
        Self { max_bytes, timeout, shared_bytes, arriving: Quota::default() }
    }

    /// Refuses a body that would take too much room once parsed.
    pub(super) fn check_values(&self, body: &[u8], count: impl FnOnce() -> Values) -> Result<(), Error> {
        // No value takes less than a byte.
        if body.len() <= MAX_OTHER_VALUES {
            return Ok(());
        }
        count().check((self.max_bytes / BYTES_PER_VALUE).max(MAX_OTHER_VALUES))
    }

    pub(super) async fn read<B>(&self, sender: Option<&str>, mut body: B) -> Result<(Bytes, Share), Error>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let late =
            || Error::new(ErrorKind::TooSlow, format!("the body did not arrive within {:?}", self.timeout));
        let refusal = match tokio::time::timeout(self.timeout, self.collect(sender, &mut body))
            .await
            .map_err(|_| late())?
        {
            Err(refusal) if refusal.kind() != ErrorKind::InvalidRequest => refusal,
            outcome => return outcome,
        };
        // Many clients read nothing until they have written everything. Closing now would show them a
        // reset in place of the refusal.
        tokio::spawn(tokio::time::timeout(DISCARD_TIME, async move {
            while body.frame().await.is_some_and(|frame| frame.is_ok()) {}
        }));
        Err(refusal)
    }

    async fn collect<B>(&self, sender: Option<&str>, body: &mut B) -> Result<(Bytes, Share), Error>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    {
        let too_large = || {
            Error::new(ErrorKind::TooLarge, format!("the body is over the limit of {} bytes", self.max_bytes))
        };
        let crowded = || {
            Error::new(ErrorKind::Unavailable, "too many large bodies are arriving; try again")
                .with_retry_after(CROWDED_WAIT)
        };
        if body.size_hint().lower() > self.max_bytes as u64 {
            return Err(too_large());
        }
        // Copied, since each frame would keep the whole of the buffer that it was read into.
        let (mut whole, mut allocation) = (Vec::new(), None);
        while let Some(frame) = body.frame().await {
            let broken = |error: B::Error| {
                Error::new(ErrorKind::InvalidRequest, "the body broke off").with_source(error.into())
            };
            let data = frame.map_err(broken)?.into_data().unwrap_or_default();
            let size = whole.len() + data.len();
            if size > self.max_bytes {
                return Err(too_large());
            }
            if size > SMALL_BYTES {
                let fits = |held: Held| {
                    let is_over_share = held.by_holder + data.len() > self.shared_bytes / SHARES;
                    let is_over =
                        held.total + data.len() > self.shared_bytes || sender.is_some() && is_over_share;
                    if is_over { Err(crowded()) } else { Ok(()) }
                };
                match &mut allocation {
                    None => allocation = Some(self.arriving.take(sender.map(Box::from), data.len(), fits)?),
                    Some(allocation) => allocation.grow(data.len(), fits)?,
                }
            }
            whole.extend_from_slice(&data);
        }
        Ok((whole.into(), allocation))
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, stream};
    use http_body::Frame;
    use http_body_util::{Full, StreamBody};

    use super::*;

    #[tokio::test]
    async fn a_stalled_body_crowds_out_only_its_senders_large_ones_and_only_while_it_lasts() {
        let bodies = Bodies { shared_bytes: 4 << 20, ..Bodies::new(1 << 20, Duration::from_secs(60)) };
        let of = |bytes| Bytes::from(vec![0; bytes]);
        let stall = |sender| {
            let frames = stream::iter([Ok::<_, BoxError>(Frame::data(of(1 << 20)))]).chain(stream::pending());
            let mut stalled = Box::pin(bodies.read(Some(sender), StreamBody::new(frames)));
            assert!(stalled.as_mut().now_or_never().is_none());
            stalled
        };
        let read =
            async |sender, bytes| bodies.read(Some(sender), Full::new(of(bytes))).await.map(|read| read.0);

        let first = stall("a");
        let refusal = read("a", 1 << 20).await.unwrap_err();
        assert_eq!((refusal.kind(), refusal.retry_after()), (ErrorKind::Unavailable, Some(CROWDED_WAIT)));
        read("polite", 1 << 20).await.unwrap();

        let _others = ["b", "c", "d"].map(stall);
        read("polite", 1 << 20).await.unwrap_err();
        read("a", SMALL_BYTES).await.unwrap();
        drop(first);
        assert_eq!(read("a", 1 << 20).await.unwrap().len(), 1 << 20);
    }
}
