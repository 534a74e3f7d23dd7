//! What a suspension means at the hub itself.

use serde_json::Value;
use weave_a2a::{CustomRequest, Error, async_trait};
use weave_agent::{Asker, Operations};

use crate::{
    registry::wire::{HEARTBEAT, LEAVE, REGISTER},
    standing::{Book, wire::WATCH},
};

/// A suspended agent stays in the operators' sight, and must learn when it is resumed.
const OPEN_TO_THE_SUSPENDED: [&str; 5] = [REGISTER, HEARTBEAT, LEAVE, WATCH, "ReportRecords"];

/// Refuses a suspended caller every other method, whatever policy and mode say.
pub(crate) struct Gate<T> {
    inner: T,
    book: Book,
}

impl<T> Gate<T> {
    pub(crate) fn new(inner: T, book: &Book) -> Self {
        Self { inner, book: book.clone() }
    }
}

#[async_trait]
impl<T: Operations> Operations for Gate<T> {
    fn methods(&self) -> &'static [&'static str] {
        self.inner.methods()
    }

    async fn serve(&self, asker: Asker<'_>, request: CustomRequest) -> Result<Value, Error> {
        if asker.user().is_some()
            && request.method() != WATCH
            && OPEN_TO_THE_SUSPENDED.contains(&request.method())
        {
            return Err(asker.refuse("only an agent can do this, and not a person").await);
        }
        if !OPEN_TO_THE_SUSPENDED.contains(&request.method()) {
            self.book.ensure_recent().await?;
            if self.book.is_suspended(asker.id()) || self.book.is_suspended(asker.owner().actor()) {
                return Err(asker.refuse("the caller is suspended").await);
            }
        }
        self.inner.serve(asker, request).await
    }
}
