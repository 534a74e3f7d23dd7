//! Handoffs: one agent asks another to use a right that the asker does not have, under two decisions.

mod charge;
mod stage;

use std::fmt;

use serde_json::{Map, Value};

pub(crate) use self::{
    charge::{AdmissionGuard, Charge, Granted},
    stage::HandoffStage,
};

type Knows = Box<dyn Fn(&Value, &mut Map<String, Value>) + Send + Sync>;

/// What a capability that [takes handoffs](crate::Capability::handoff) does, and with what.
///
/// ```
/// use weave_agent::Handoff;
///
/// let inference = Handoff::new("openai_infer", "llm://responses")
///     .daily_budget_cents(500)
///     .knows(|_input, context| {
///         context.insert("region".into(), "EU".into());
///     });
/// ```
#[must_use]
pub struct Handoff {
    action: String,
    resource: String,
    daily_budget_cents: u64,
    knows: Vec<Knows>,
}

impl Handoff {
    /// The executor's action, and the resource that a requester's token must name.
    pub fn new(action: impl Into<String>, resource: impl Into<String>) -> Self {
        Self { action: action.into(), resource: resource.into(), daily_budget_cents: 0, knows: Vec::new() }
    }

    /// What the capability may spend in one UTC day, for all requesters together; nothing by default.
    pub fn daily_budget_cents(self, daily_budget_cents: u64) -> Self {
        Self { daily_budget_cents, ..self }
    }

    /// Replaces the requester's claims with what the executor knows, given the capability's input.
    pub fn knows(mut self, knows: impl Fn(&Value, &mut Map<String, Value>) + Send + Sync + 'static) -> Self {
        self.knows.push(Box::new(knows));
        self
    }
}

impl fmt::Debug for Handoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handoff")
            .field("action", &self.action)
            .field("resource", &self.resource)
            .field("daily_budget_cents", &self.daily_budget_cents)
            .finish_non_exhaustive()
    }
}
