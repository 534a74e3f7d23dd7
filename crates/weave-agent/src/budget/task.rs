//! What a task spends.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use weave_tasks::StoreError;

use super::{Account, BudgetError, Hold, Reservation};
use crate::{Context, Error, Result, delegation::Mandate};

const OUTAGE_PAUSE: Duration = Duration::from_secs(1);
/// About a minute in all.
const OUTAGE_RETRIES: usize = 26;

impl Context {
    /// What is left of the budget that the task was delegated, in cents; `None` if it was given no limit.
    pub async fn budget_remaining(&self) -> Result<Option<u64>> {
        let mandate = self.mandate();
        let Some(account) = mandate.account() else { return Ok(None) };
        let read = |_| async { Ok(through_outage(|| mandate.ledger.remaining(&account)).await?) };
        self.journaled("budget remaining", read).await.map(Some)
    }

    /// Sets money aside from the task's budget before spending it, and fails if it is not there.
    pub async fn reserve(&self, cents: u64) -> Result<Reservation> {
        self.reserve_with(&[], cents).await
    }

    /// Like [`reserve`](Self::reserve), and from each of these accounts too, or from none.
    pub async fn reserve_with(&self, accounts: &[Account], cents: u64) -> Result<Reservation> {
        let mandate = self.mandate();
        let ledger = &mandate.ledger;
        let delegated =
            mandate.account().into_iter().chain(mandate.delegation.purses.iter().map(Account::purse));
        let accounts: &[_] = &delegated.chain(accounts.iter().cloned()).collect::<Vec<_>>();
        let reserve = |key: String| async move {
            match through_outage(|| ledger.reserve(accounts, &key, cents)).await {
                Ok(reservation) => Ok(reservation.hold),
                // The caller may read this, and the agent's own accounts are none of its business.
                Err(BudgetError::Exhausted { .. }) => {
                    Err(Error::failed("the budget does not cover the work"))
                }
                Err(error) => Err(error.into()),
            }
        };
        let hold: Hold = self.journaled(&format!("budget reserve {cents}"), reserve).await?;
        Ok(Reservation { ledger: ledger.clone(), hold })
    }

    /// [Settles](Reservation::settle) a reservation, as a step that a replay skips.
    pub async fn settle(&self, reservation: Reservation, actual_cents: u64) -> Result<()> {
        let settle = |_| async { Ok(through_outage(|| reservation.settle(actual_cents)).await?) };
        self.journaled(&format!("budget settle {}", reservation.hold.key), settle).await
    }
}

impl Mandate {
    pub(super) fn account(&self) -> Option<Account> {
        let limit = self.delegation.rights.budget?;
        Some(Account::task(self.run.task_id(), limit.into()).closing_after(self.delegation.expires_at))
    }
}

/// A task can outwait a restart of the store, which a request at the guard should not.
pub(super) async fn through_outage<T, F>(attempt: impl FnMut() -> F) -> Result<T, BudgetError>
where
    F: Future<Output = Result<T, BudgetError>>,
{
    let pauses = ConstantBuilder::new().with_delay(OUTAGE_PAUSE).with_max_times(OUTAGE_RETRIES);
    attempt.retry(pauses).when(|error| matches!(error, BudgetError::Store(StoreError::Unavailable(_)))).await
}
