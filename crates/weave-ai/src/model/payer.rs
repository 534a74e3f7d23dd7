//! Whose budget a request is charged to.

use weave_agent::{BudgetError, Context, Error, Ledger, Requester, Reservation, Result, through_outage};

pub(crate) enum Payer {
    /// Outside a step, what it reserves is journaled.
    Capability(Context),
    /// A sidecar's upstream.
    Outside(Requester),
}

impl Payer {
    pub(super) async fn has_budget(&self) -> Result<bool> {
        Ok(match self {
            Self::Capability(ctx) => ctx.budget_remaining().await?.is_some(),
            Self::Outside(requester) => requester.task().is_some_and(|task| task.account().is_some()),
        })
    }

    /// The error holds a [`BudgetError`] unless the money is not there.
    pub(super) async fn reserve(&self, cents: u64) -> Result<Reservation> {
        let requester = match self {
            Self::Capability(ctx) => return ctx.reserve(cents).await,
            Self::Outside(requester) => requester,
        };
        let accounts = Vec::from_iter(requester.task().into_iter().flat_map(|task| task.accounts()));
        let (ledger, key) = (self.ledger(), uuid::Uuid::new_v4().to_string());
        through_outage(|| ledger.reserve(&accounts, &key, cents)).await.map_err(|error| match error {
            BudgetError::Exhausted { .. } => Error::failed("the budget does not cover the work"),
            error => error.into(),
        })
    }

    pub(super) fn ledger(&self) -> Ledger {
        match self {
            Self::Capability(ctx) => ctx.ledger().clone(),
            Self::Outside(requester) => requester
                .task()
                .map_or_else(|| Ledger::new(requester.records().clone()), |it| it.ledger.clone()),
        }
    }
}

impl From<&Context> for Payer {
    fn from(ctx: &Context) -> Self {
        Self::Capability(ctx.clone())
    }
}

impl From<&Requester> for Payer {
    fn from(requester: &Requester) -> Self {
        Self::Outside(requester.clone())
    }
}
