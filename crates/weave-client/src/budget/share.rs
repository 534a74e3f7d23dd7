//! A child's part of its parent's budget, which comes back if the child certainly never started.

use std::{cell::Cell, sync::Arc};

use parking_lot::Mutex;
use weave_a2a::{Error, ErrorKind, TaskId};

use super::{Account, BudgetError, Entry, EntryState, Ledger, take, through_outage};
use crate::error::started_nothing;

tokio::task_local! {
    /// Whether a try of the current send went out and got no answer. The layers below repeat it by themselves.
    static HAS_LOST_TRY: Cell<bool>;
}

/// How much a child is to get.
#[derive(Clone, Copy)]
pub(crate) enum Portion {
    Cents(u32),
    /// What is left is divided evenly between the child, its parent, and so many calls that are known to follow.
    Even {
        later_calls: usize,
    },
}

/// Money that is set aside for one child. Dropping it is like [`give_back`](Self::give_back).
pub(crate) struct Share {
    pub(crate) cents: u32,
    claim: ShareKey,
    /// How many sends may have started the child. `None` once the money is given back.
    live_sends: Mutex<Option<usize>>,
}

#[derive(Clone)]
struct ShareKey {
    ledger: Ledger,
    account: Account,
    key: String,
    /// Only the first to use a key can undo it, and only until another has. Neither knows what the other sent.
    attempt: String,
}

impl Portion {
    pub(crate) fn new(asked: Option<u32>, later_calls: usize) -> Self {
        asked.map_or(Self::Even { later_calls }, Self::Cents)
    }

    fn of(self, entry: Option<&Entry>, remaining: u64) -> u64 {
        match (self, entry.filter(|entry| entry.standing != EntryState::Undone)) {
            (Self::Cents(cents), _) => cents.into(),
            (Self::Even { .. }, Some(earlier)) => earlier.reserved,
            (Self::Even { later_calls }, None) => remaining.div_ceil(later_calls as u64 + 2),
        }
    }
}

impl Ledger {
    /// The same key again finds the same money.
    pub(crate) async fn set_aside(
        &self,
        account: Account,
        key: &str,
        portion: Portion,
    ) -> Result<Arc<Share>, BudgetError> {
        let attempt = TaskId::generate().to_string();
        let taking = |entry: Option<&Entry>, remaining| {
            take(entry, remaining, portion.of(entry, remaining), Some(&attempt))
        };
        let entry = through_outage(|| self.0.change(&account, key, taking)).await?;
        let cents = entry.map_or(0, |entry| entry.reserved);
        Ok(Arc::new(Share {
            cents: cents.try_into().map_err(|_| BudgetError::UnknownFormat)?,
            claim: ShareKey { ledger: self.clone(), account, key: key.to_owned(), attempt },
            live_sends: Mutex::new(Some(0)),
        }))
    }
}

impl Share {
    /// Makes a send that carries the money. Unless it is plainly refused, the money stays with the child.
    pub(crate) async fn carry<T>(&self, send: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        match &mut *self.live_sends.lock() {
            Some(sends) => *sends += 1,
            None => return Err(Error::new(ErrorKind::Unreachable, "the call was given up")),
        }
        let sending = async { (send.await, HAS_LOST_TRY.with(Cell::get)) };
        let (answer, has_lost_try) = HAS_LOST_TRY.scope(Cell::new(false), sending).await;
        if !has_lost_try && answer.as_ref().is_err_and(started_nothing) {
            self.live_sends.lock().iter_mut().for_each(|sends| *sends -= 1);
        }
        answer
    }

    /// For the connection, when a request went out and no answer came.
    pub(crate) fn note_lost_try() {
        HAS_LOST_TRY.try_with(|lost| lost.set(true)).ok();
    }

    /// Returns the money to the parent, unless a send may have started the child.
    pub(crate) async fn give_back(&self) {
        if let Some(claim) = self.close() {
            claim.undo().await;
        }
    }

    fn close(&self) -> Option<ShareKey> {
        self.live_sends.lock().take_if(|sends| *sends == 0).map(|_| self.claim.clone())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let (Some(claim), Ok(runtime)) = (self.close(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(claim.undo());
        }
    }
}

impl ShareKey {
    async fn undo(self) {
        let Self { ledger, account, key, attempt } = self;
        if let Err(error) = ledger.undo(&[account], &key, Some(attempt)).await {
            tracing::warn!(%error, "the budget of a call that started nothing stays charged");
        }
    }
}
