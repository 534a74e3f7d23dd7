//! What a task spends.

use weave_client::{Account, BudgetError, HeldAmount, Reservation, through_outage};

use crate::{Context, Error, Result};

impl Context {
    /// What is left of the budget that the task was delegated, in cents; `None` if it was given no limit.
    pub async fn budget_remaining(&self) -> Result<Option<u64>> {
        let parent_task = self.parent_task();
        let Some(account) = parent_task.account() else { return Ok(None) };
        let read = |_| async { Ok(through_outage(|| parent_task.ledger.remaining(&account)).await?) };
        self.journaled("budget remaining", read).await.map(Some)
    }

    /// Sets money aside from the task's budget before spending it, and fails if it is not there.
    pub async fn reserve(&self, cents: u64) -> Result<Reservation> {
        self.reserve_with(&[], cents).await
    }

    /// Like [`reserve`](Self::reserve), and from each of these accounts too, or from none.
    pub async fn reserve_with(&self, accounts: &[Account], cents: u64) -> Result<Reservation> {
        let parent_task = self.parent_task();
        let ledger = &parent_task.ledger;
        let accounts: &[_] = &parent_task.accounts().chain(accounts.iter().cloned()).collect::<Vec<_>>();
        let reserve = |key: String| async move {
            match through_outage(|| ledger.reserve(accounts, &key, cents)).await {
                Ok(reservation) => Ok(reservation.held().clone()),
                // The caller may read this, and the agent's own accounts are none of its business.
                Err(BudgetError::Exhausted { .. }) => {
                    Err(Error::failed("the budget does not cover the work"))
                }
                Err(error) => Err(error.into()),
            }
        };
        let held: HeldAmount = self.journaled(&format!("budget reserve {cents}"), reserve).await?;
        Ok(Reservation::restore(ledger.clone(), held))
    }

    /// [Settles](Reservation::settle) a reservation, as a step that a replay skips.
    pub async fn settle(&self, reservation: Reservation, actual_cents: u64) -> Result<()> {
        let settle = |_| async { Ok(through_outage(|| reservation.settle(actual_cents)).await?) };
        self.journaled(&format!("budget settle {}", reservation.held().key()), settle).await
    }
}
