//! Uses up a token in the executor's records.

use bytes::Bytes;
use weave_client::handoff::{HandoffCase, HandoffToken};
use weave_guard::jws;
use weave_tasks::{StoreError, log::Written, records::Record};

pub(crate) enum Use {
    First,
    /// Under the same idempotency key as the first.
    Retry,
    Replay,
}

pub(crate) async fn use_up(token: &HandoffToken, case: &HandoffCase) -> Result<Use, StoreError> {
    let key = format!("handoff/v1/token/{}", jws::digest(token.name().as_bytes()));
    let user = case.retry_key.as_ref().map(|key| Bytes::from(jws::digest(key.as_bytes())));
    let record =
        Record::new(user.clone().unwrap_or(Bytes::from_static(b"keyless")), Some(token.remembered_until()));
    Ok(match case.records.swap(&key, None, Some(record)).await? {
        Written::Saved => Use::First,
        Written::Conflict if user.is_some() && case.records.get(&key).await? == user => Use::Retry,
        Written::Conflict => Use::Replay,
    })
}
