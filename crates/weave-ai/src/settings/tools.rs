use std::time::Duration;

use weave_agent::{HealthStatus, Search};

/// Which tools a model is offered, and the limits of its loop. The default is all that policy allows.
///
/// A tool must pass each kind of filter that is given, by any one of its values. `*` stands for any run of characters.
#[derive(Debug, Clone)]
#[must_use]
pub struct Tools {
    pub(crate) search: Search,
    pub(crate) is_lazy: bool,
    pub(crate) max_tools: usize,
    pub(crate) max_turns: usize,
    pub(crate) max_calls: usize,
    pub(crate) max_parallel: usize,
    pub(crate) call_timeout: Duration,
    pub(crate) call_budget_cents: Option<u64>,
    /// A pattern of tools, and one of those who may approve them.
    pub(crate) approvals: Vec<(String, String)>,
}

impl Default for Tools {
    fn default() -> Self {
        Self {
            search: Search::default(),
            is_lazy: false,
            max_tools: 128,
            max_turns: 10,
            max_calls: 25,
            max_parallel: 8,
            call_timeout: Duration::from_secs(60),
            call_budget_cents: None,
            approvals: Vec::new(),
        }
    }
}

impl Tools {
    /// Keeps the tools of the agent with this name or SPIFFE ID, or of the tool server with this name.
    pub fn agent(self, pattern: impl Into<String>) -> Self {
        Self { search: self.search.agent(pattern), ..self }
    }

    /// Keeps capabilities, and servers' tools, with this name.
    pub fn capability(self, pattern: impl Into<String>) -> Self {
        Self { search: self.search.capability(pattern), ..self }
    }

    /// Keeps tools with this tag.
    pub fn tag(self, pattern: impl Into<String>) -> Self {
        Self { search: self.search.tag(pattern), ..self }
    }

    /// Keeps the tools of agents in this health. A tool server that answers counts as healthy.
    pub fn health(self, health: HealthStatus) -> Self {
        Self { search: self.search.health(health), ..self }
    }

    /// Sends a tool's schema only once the model has picked it, which saves tokens and costs a turn.
    pub fn lazy_schemas(self, is_lazy: bool) -> Self {
        Self { is_lazy, ..self }
    }

    /// How many tools are offered; 128 by default. Agents that the operator named come first.
    pub fn max_tools(self, max_tools: usize) -> Self {
        Self { max_tools, ..self }
    }

    /// How often the model may ask for tools; ten times by default. It is then asked once more, for its answer.
    pub fn max_turns(self, max_turns: usize) -> Self {
        Self { max_turns, ..self }
    }

    /// How many calls it may ask for in all, refused ones included; 25 by default.
    pub fn max_calls(self, max_calls: usize) -> Self {
        Self { max_calls, ..self }
    }

    /// How many calls of one turn run at once; eight by default.
    pub fn max_parallel(self, calls: usize) -> Self {
        Self { max_parallel: calls.max(1), ..self }
    }

    /// How long one call may take; a minute by default.
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        Self { call_timeout, ..self }
    }

    /// The budget that each call to an agent gets. By default, if the task has a budget, half of it is shared out
    /// among [`max_calls`](Self::max_calls).
    pub fn call_budget_cents(self, cents: u64) -> Self {
        Self { call_budget_cents: Some(cents), ..self }
    }

    /// Has someone who fits the peer pattern `approvers` agree to each call of the tools that fit `tools`.
    ///
    /// That is `AGENT/CAPABILITY`, a capability's name alone, or the name that the model sees.
    pub fn approval(mut self, tools: impl Into<String>, approvers: impl Into<String>) -> Self {
        self.approvals.push((tools.into(), approvers.into()));
        self
    }
}
