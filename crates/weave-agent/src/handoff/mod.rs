//! Handoffs: one agent asks another to use a right that the asker does not have, under two decisions.

mod admission;
mod asking;
mod authority;
mod builtin;
mod charge;
mod hosted;
mod score;
mod token;

use std::fmt;

use serde_json::{Map, Value};
use weave_a2a::{AgentExtension, IRONBOOK_EXTENSION};

pub(crate) use self::{
    admission::{Admission, Handoffs},
    asking::Asking,
    charge::{Charge, Granted, Hold},
};
pub use self::{
    authority::{Authority, HandoffCase, HandoffTerms},
    builtin::BuiltinAuthority,
    hosted::{HostedAuthority, HostedError},
};
use crate::{Capability, StartError};

type Knows = Box<dyn Fn(&Value, &mut Map<String, Value>) + Send + Sync>;

/// What a capability that [takes handoffs](Capability::handoff) does, and with what.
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

/// The card's entry, if any capability takes handoffs and all such can be served.
pub(crate) fn declaration(
    capabilities: &[Capability],
    has_authority: bool,
) -> Result<Option<AgentExtension>, StartError> {
    let mut takers = capabilities.iter().filter(|capability| capability.handoff.is_some()).peekable();
    if takers.peek().is_none() {
        return Ok(None);
    }
    for capability in takers {
        let problem = match (has_authority, &capability.direct_reply) {
            (false, _) => "it takes handoffs, but the agent has no handoff authority",
            (true, Some(_)) => "a handoff is charged to a task, so it cannot have a direct reply",
            (true, None) => continue,
        };
        let name = capability.info().name().to_owned();
        return Err(StartError::InvalidCapability { name, problem: problem.into() });
    }
    let mut extension = AgentExtension::default();
    extension.uri = IRONBOOK_EXTENSION.into();
    extension.description = "Handoffs with a one-shot token and two policy decisions.".into();
    Ok(Some(extension))
}
