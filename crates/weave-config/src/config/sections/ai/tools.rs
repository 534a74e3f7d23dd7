//! `ai.tools`: what a model is offered.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};
use weave_agent::HealthStatus;
use weave_id::PeerPattern;

use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    value::{Count, Parsed, Seconds, choice},
};

choice!(Schemas { Eager = "eager", Lazy = "lazy" });
choice!(ToolHealth { Healthy = "healthy", Degraded = "degraded" });

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tools {
    /// Only these agents or MCP servers; `*` stands for any text.
    #[serde(deserialize_with = "filter")]
    agents: Vec<String>,
    /// Only capabilities and tools with these names.
    #[serde(deserialize_with = "filter")]
    capabilities: Vec<String>,
    /// Only those with one of these tags.
    #[serde(deserialize_with = "filter")]
    tags: Vec<String>,
    /// Only agents in this health.
    health: Vec<ToolHealth>,
    /// With `lazy`, a tool's schema is sent once the model has picked it. Default: eager.
    schemas: Option<Schemas>,
    /// How many tools are offered. Default: 128.
    max_tools: Option<Count<1, 4096>>,
    /// How often the model may ask for tools. Default: 10.
    max_turns: Option<Count<1, 1000>>,
    /// How many calls it may ask for in all. Default: 25.
    max_calls: Option<Count<1, 10_000>>,
    /// How many calls of one turn run at once. Default: 8.
    max_parallel: Option<Count<1, 128>>,
    /// The limit of one call. Default: 60.
    call_timeout_seconds: Option<Seconds>,
    /// The budget of each call to an agent. Default: a share of the task's, if it has one.
    call_budget_cents: Option<Count<0>>,
    /// Tools that a person must agree to, call by call.
    approvals: Vec<Approval>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
struct Approval {
    /// AGENT/CAPABILITY, or a capability's name; `*` stands for any text.
    tool: String,
    /// The peer pattern of those who may decide.
    approvers: Parsed<PeerPattern>,
}

impl Tools {
    /// A mark that fits nothing would let its tool run with no approval.
    pub(super) fn warnings(&self, is_known: impl Fn(&str) -> bool) -> impl Iterator<Item = Problem> {
        let owners = self.approvals.iter().filter_map(|rule| Some(rule.tool.trim().split_once('/')?.0));
        let strangers = owners.filter(move |owner| !owner.contains(['*', ':']) && !is_known(owner));
        strangers.map(|owner| {
            Problem::new("ai.tools.approvals", format!("{owner:?} is neither a peer nor an MCP server"))
        })
    }

    /// A sidecar runs no tool loop. Its egress, if it has one, applies the filters and the time limit.
    pub(super) fn validate_for_sidecar(&self, has_egress: bool) -> Checked {
        let marks = [("approvals", !self.approvals.is_empty())];
        refuse_unused("ai.tools", &marks, "in a sidecar; demand approval with `require_approval` in policy")?;
        let of_loop = [
            ("schemas", self.schemas.is_some()),
            ("max_tools", self.max_tools.is_some()),
            ("max_turns", self.max_turns.is_some()),
            ("max_calls", self.max_calls.is_some()),
            ("max_parallel", self.max_parallel.is_some()),
            ("call_budget_cents", self.call_budget_cents.is_some()),
        ];
        refuse_unused("ai.tools", &of_loop, "in a sidecar, which runs no tool loop")?;
        let of_egress = [
            ("agents", !self.agents.is_empty()),
            ("capabilities", !self.capabilities.is_empty()),
            ("tags", !self.tags.is_empty()),
            ("health", !self.health.is_empty()),
            ("call_timeout_seconds", self.call_timeout_seconds.is_some()),
        ];
        if has_egress {
            Ok(())
        } else {
            refuse_unused("ai.tools", &of_egress, "in a sidecar without `sidecar.egress`")
        }
    }

    pub(super) fn build(&self) -> weave_ai::Tools {
        let tools = weave_ai::Tools::default().lazy_schemas(self.schemas == Some(Schemas::Lazy));
        let tools = self.agents.iter().fold(tools, weave_ai::Tools::agent);
        let tools = self.capabilities.iter().fold(tools, weave_ai::Tools::capability);
        let tools = self.tags.iter().fold(tools, weave_ai::Tools::tag);
        let tools = self.health.iter().fold(tools, |tools, health| match health {
            ToolHealth::Healthy => tools.health(HealthStatus::Healthy),
            ToolHealth::Degraded => tools.health(HealthStatus::Degraded),
        });
        let tools = self.max_tools.iter().fold(tools, |tools, count| tools.max_tools(count.size()));
        let tools = self.max_turns.iter().fold(tools, |tools, count| tools.max_turns(count.size()));
        let tools = self.max_calls.iter().fold(tools, |tools, count| tools.max_calls(count.size()));
        let tools = self.max_parallel.iter().fold(tools, |tools, count| tools.max_parallel(count.size()));
        let tools = self.call_timeout_seconds.iter().fold(tools, |tools, limit| tools.call_timeout(limit.0));
        let tools =
            self.call_budget_cents.iter().fold(tools, |tools, cents| tools.call_budget_cents(cents.0.into()));
        self.approvals
            .iter()
            .fold(tools, |tools, rule| tools.approval(rule.tool.trim(), rule.approvers.0.to_string()))
    }
}

fn filter<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let patterns = Some(Vec::deserialize(deserializer)?).filter(|patterns| !patterns.is_empty());
    patterns.ok_or_else(|| D::Error::custom("is empty; leave the key out to offer every tool"))
}
