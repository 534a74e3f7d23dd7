//! What models cost: the most is set aside before a request, and the real usage is charged after it.

use weave_agent::{Account, BudgetError, Reservation};

use super::payer::Payer;
use crate::{Ai, AiError, AiErrorKind, Price, Usage, answer::MICROS_PER_CENT, provider::ModelName};

/// The daily account counts millionths of a dollar, since most requests cost less than a cent.
const DAILY_ACCOUNT: &str = "weave-ai micros";

/// Input and output.
pub(crate) type Tokens = (u64, u64);

/// The spending of one call, across its attempts.
pub(crate) struct Tab {
    payer: Payer,
    daily_budget_cents: Option<u64>,
    max_cost_cents: Option<u64>,
    earlier_micros: u64,
    usage: Usage,
}

/// Money that is set aside. It stays charged unless it is settled.
pub(crate) struct CostReservation {
    price: Option<Price>,
    micros: u64,
    of_task: Reservation,
    of_day: Option<Reservation>,
}

impl Tab {
    pub(crate) fn new(
        payer: impl Into<Payer>,
        ai: &Ai,
        earlier_micros: u64,
        max_cost_cents: Option<u64>,
    ) -> Self {
        let (payer, daily_budget_cents) = (payer.into(), ai.daily_budget_cents);
        Self { payer, daily_budget_cents, max_cost_cents, earlier_micros, usage: Usage::default() }
    }

    pub(super) fn usage(&self) -> Usage {
        self.usage
    }

    /// Sets aside the price of `most`.
    pub(crate) async fn reserve(
        &mut self,
        ai: &Ai,
        model: &ModelName,
        most: Tokens,
    ) -> Result<CostReservation, AiError> {
        let price = ai.prices.get(model).cloned();
        let most = price.as_ref().and_then(|price| price.micros(most));
        Ok(CostReservation { price, ..self.set_aside(model, most).await? })
    }

    /// `micros` is `None` for a model with no price.
    pub(crate) async fn set_aside(
        &mut self,
        model: &ModelName,
        micros: Option<u64>,
    ) -> Result<CostReservation, AiError> {
        let over = |problem: String| AiError::new(AiErrorKind::OverBudget, problem);
        let is_limited = self.max_cost_cents.or(self.daily_budget_cents).is_some();
        if micros.is_none() && (is_limited || self.payer.has_budget().await.map_err(unreadable)?) {
            return Err(over(format!("a budget applies, and {model} has no price; add one to `ai.prices`")));
        }
        let micros = micros.unwrap_or(0);
        let total = self.spent().saturating_add(micros).div_ceil(MICROS_PER_CENT);
        if let Some(limit) = self.max_cost_cents.filter(|limit| total > *limit) {
            return Err(over(format!(
                "another request to {model} could cost more than the limit of {limit} cents"
            )));
        }
        let of_task = self.payer.reserve(self.further_cents(micros)).await.map_err(|error| match error
            .downcast_ref::<BudgetError>(
        ) {
            Some(_) => unreadable(error),
            None => over(format!("the task's budget does not cover a request to {model}")),
        })?;
        let mut hold = CostReservation { price: None, micros, of_task, of_day: None };
        self.usage.cost_micros = self.usage.cost_micros.saturating_add(micros);
        let Some(cents) = self.daily_budget_cents else { return Ok(hold) };
        let account = [Account::daily(DAILY_ACCOUNT, cents.saturating_mul(MICROS_PER_CENT))];
        let refusal =
            match self.payer.ledger().reserve(&account, &uuid::Uuid::new_v4().to_string(), micros).await {
                Ok(reservation) => {
                    hold.of_day = Some(reservation);
                    return Ok(hold);
                }
                Err(BudgetError::Exhausted { .. }) => {
                    over(format!("today's budget does not cover a request to {model}"))
                }
                Err(error) => unreadable(error),
            };
        self.charge(hold, 0).await;
        Err(refusal)
    }

    pub(crate) async fn settle(&mut self, hold: CostReservation, answer: Result<Tokens, &AiError>) {
        let tokens = match answer {
            Ok(tokens) => tokens,
            Err(error) if error.cost_nothing() => (0, 0),
            Err(_) => return,
        };
        self.usage =
            self.usage.plus(Usage { input_tokens: tokens.0, output_tokens: tokens.1, cost_micros: 0 });
        let micros = hold.price.as_ref().and_then(|price| price.micros(tokens)).unwrap_or(0);
        self.charge(hold, micros).await;
    }

    pub(crate) async fn charge(&mut self, hold: CostReservation, micros: u64) {
        self.usage.cost_micros = self.usage.cost_micros.saturating_sub(hold.micros);
        let cents = self.further_cents(micros);
        self.usage.cost_micros = self.usage.cost_micros.saturating_add(micros);
        for (reservation, amount) in
            [(hold.of_task, cents)].into_iter().chain(hold.of_day.map(|it| (it, micros)))
        {
            // Most requests set one cent aside and cost that, and each settlement is a write to disk.
            if amount != reservation.cents()
                && let Err(error) = reservation.settle(amount).await
            {
                tracing::warn!(%error, "a request was not settled, so its estimate stays charged");
            }
        }
    }

    fn spent(&self) -> u64 {
        self.earlier_micros.saturating_add(self.usage.cost_micros)
    }

    /// A task's budget has whole cents. The call is rounded up once, and not each of its requests.
    fn further_cents(&self, micros: u64) -> u64 {
        self.spent().saturating_add(micros).div_ceil(MICROS_PER_CENT) - self.spent().div_ceil(MICROS_PER_CENT)
    }
}

fn unreadable(error: impl std::fmt::Display) -> AiError {
    AiError::new(AiErrorKind::OverBudget, "the budget cannot be checked now").with_detail(error)
}
