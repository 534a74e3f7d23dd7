//! Money that an agent keeps count of itself: reserve before spending, then settle.

mod account;
mod book;
mod outage;
mod share;

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use weave_a2a::TaskId;
use weave_tasks::{Records, StoreError};

use self::book::{Book, Entry, EntryState};
pub(crate) use self::share::{Portion, Share};
pub use self::{account::Account, outage::through_outage};

/// Accounts in a store that replicas may share. Amounts are in cents. Cheap to clone.
#[derive(Clone)]
pub struct Ledger(Arc<Book>);

/// Money that is set aside. It stays charged unless it is [settled](Self::settle).
#[derive(Debug, Clone)]
pub struct Reservation {
    ledger: Ledger,
    held: HeldAmount,
}

/// A reservation as a journal keeps it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeldAmount {
    accounts: Vec<Account>,
    key: String,
    cents: u64,
}

/// Why nothing may be spent.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BudgetError {
    /// An account has too little left.
    #[error("the budget has {remaining} cents left, and {asked} are needed")]
    #[non_exhaustive]
    Exhausted {
        /// What was asked for.
        asked: u64,
        /// What the account has.
        remaining: u64,
    },
    /// The key belongs to a reservation of another amount.
    #[error("the key was used to reserve another amount")]
    KeyReused,
    /// The store failed. What was being reserved may be charged; the same key finds it again.
    #[error("the budget ledger cannot be read or written")]
    Store(#[from] StoreError),
    /// The store took too long, with the same doubt.
    #[error("the budget ledger did not answer in time")]
    TimedOut,
    /// A record is damaged, or from a later version.
    #[error("the budget ledger holds a record in an unknown format")]
    UnknownFormat,
}

impl Ledger {
    /// A ledger kept in `records`.
    pub fn new(records: Arc<dyn Records>) -> Self {
        Self(Arc::new(Book::new(records)))
    }

    /// What is neither spent nor reserved.
    pub async fn remaining(&self, account: &Account) -> Result<u64, BudgetError> {
        self.0.remaining(account).await
    }

    /// Sets `cents` aside in every account, or in none. The same key again is the same reservation.
    pub async fn reserve(
        &self,
        accounts: &[Account],
        key: &str,
        cents: u64,
    ) -> Result<Reservation, BudgetError> {
        // A reservation that cannot succeed should not held others' money even for a moment.
        for account in accounts.iter().skip(1) {
            self.0
                .look(account, key, |entry: Option<&Entry>, remaining| take(entry, remaining, cents, None))
                .await?;
        }
        // Two tries of one key can run at once, and neither may undo what the other counts on.
        let attempt = (accounts.len() > 1).then(|| TaskId::generate().to_string());
        for (taken, account) in accounts.iter().enumerate() {
            let taking = |entry: Option<&Entry>, remaining| take(entry, remaining, cents, attempt.as_ref());
            if let Err(error) = self.0.change(account, key, taking).await {
                self.undo(&accounts[..taken], key, attempt).await?;
                return Err(error);
            }
        }
        let held = HeldAmount { accounts: accounts.to_vec(), key: key.to_owned(), cents };
        Ok(Reservation { ledger: self.clone(), held })
    }

    /// Removes the account of a task that has ended.
    pub(crate) async fn erase_task(&self, task: &TaskId) -> Result<(), StoreError> {
        self.0.erase(&Account::task(task, 0)).await
    }

    async fn undo(
        &self,
        accounts: &[Account],
        key: &str,
        attempt: Option<String>,
    ) -> Result<(), BudgetError> {
        let ours = EntryState::Held { only_by: attempt };
        for account in accounts {
            self.0
                .change(account, key, |entry: Option<&Entry>, _| {
                    Ok(moved(entry, |now| *now == ours, EntryState::Undone))
                })
                .await?;
        }
        Ok(())
    }
}

impl HeldAmount {
    /// What tells this reservation from others.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl Reservation {
    /// The reservation of `ledger` that a journal has kept.
    pub fn restore(ledger: Ledger, held: HeldAmount) -> Self {
        Self { ledger, held }
    }

    /// What a journal keeps of it.
    pub fn held(&self) -> &HeldAmount {
        &self.held
    }

    /// How much is set aside.
    pub fn cents(&self) -> u64 {
        self.held.cents
    }

    /// Charges what was really spent, and frees the rest. Only the first settlement counts.
    ///
    /// More than was reserved is charged in full, even past the limit, since it is spent already.
    pub async fn settle(&self, actual_cents: u64) -> Result<(), BudgetError> {
        let is_held = |now: &EntryState| matches!(now, EntryState::Held { .. });
        for account in &self.held.accounts {
            let settling =
                |entry: Option<&Entry>, _| Ok(moved(entry, is_held, EntryState::Settled(actual_cents)));
            self.ledger.0.change(account, &self.held.key, settling).await?;
        }
        Ok(())
    }
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").finish_non_exhaustive()
    }
}

fn take(
    entry: Option<&Entry>,
    remaining: u64,
    cents: u64,
    attempt: Option<&String>,
) -> Result<Option<Entry>, BudgetError> {
    let held = EntryState::Held { only_by: attempt.cloned() };
    match entry.filter(|entry| entry.standing != EntryState::Undone) {
        None if cents > remaining => Err(BudgetError::Exhausted { asked: cents, remaining }),
        None => Ok(Some(Entry { reserved: cents, standing: held })),
        Some(entry) if entry.reserved != cents => Err(BudgetError::KeyReused),
        Some(entry) => {
            let is_anothers =
                |now: &EntryState| matches!(now, EntryState::Held { only_by: Some(_) }) && *now != held;
            Ok(moved(Some(entry), is_anothers, EntryState::Held { only_by: None }))
        }
    }
}

fn moved(entry: Option<&Entry>, from: impl Fn(&EntryState) -> bool, to: EntryState) -> Option<Entry> {
    entry.filter(|entry| from(&entry.standing)).map(|entry| Entry { reserved: entry.reserved, standing: to })
}
