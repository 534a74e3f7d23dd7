//! The parameters and results of the operators' methods.

use serde::{Deserialize, Serialize};
use weave_a2a::Timestamp;
use weave_agent::Decision;
use weave_id::SpiffeId;

use super::{CallRecord, CallState, DecisionOutcome, DecisionRecord, Person, TaskLogLine};

pub(super) const LIST_EDGES: &str = "ListEdges";
pub(super) const LIST_RUNS: &str = "ListRuns";
pub(super) const GET_RUN: &str = "GetRun";
pub(super) const LIST_DECISIONS: &str = "ListDecisions";
pub(super) const WATCH_HUB: &str = "WatchHub";

/// Who calls whom.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EdgeList {
    /// In the order of caller, then callee.
    pub edges: Vec<Edge>,
    /// The agents that have lost records, and how many.
    pub dropped: Vec<Dropped>,
    /// Whether the hub holds more than one answer can take.
    pub truncated: bool,
}

/// The calls from one agent to another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Edge {
    /// Who calls.
    pub caller: SpiffeId,
    /// Who is called.
    pub callee: SpiffeId,
    /// By the end that counts more, so that neither can hide what the other saw.
    pub calls: u64,
    /// Likewise.
    pub failures: u64,
    /// The denials of both ends' policies.
    pub denials: u64,
    /// When the hub last heard of it.
    pub last_seen: Timestamp,
    /// The caller's own word, if it reported any.
    pub by_caller: Option<Counts>,
    /// The callee's own word, if it reported any.
    pub by_callee: Option<Counts>,
}

/// What one end counts on an edge.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Calls that it made, or tasks that it began.
    pub calls: u64,
    /// Those of them that failed.
    pub failures: u64,
    /// Denials by its own policy.
    pub denials: u64,
}

/// How many of one agent's records and log lines are gone before their time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Dropped {
    /// Whose.
    pub agent: SpiffeId,
    /// Its own queue had no room for them, as the hub was down or they came faster than its quota allows.
    pub at_agent: u64,
    /// Its newer ones took their place in the hub's runs.
    pub evicted: u64,
    /// They were malformed, or spoke of calls that were not its own.
    pub refused: u64,
}

/// Which runs to list. The default is the latest 50 of all agents.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[must_use]
pub struct RunQuery {
    pub(super) agent: Option<SpiffeId>,
    pub(super) page_size: Option<usize>,
    pub(super) page_token: String,
    // A hub of 0.1.0 refuses members that it does not know, so these are sent only when set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) caller: Option<SpiffeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) callee: Option<SpiffeId>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) search: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) state: Option<CallState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) until: Option<Timestamp>,
}

/// A page of runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunList {
    /// Newest first across all pages, by the start of each one's root.
    pub runs: Vec<RunSummary>,
    /// Empty on the last page.
    pub next_page_token: String,
    /// Whether the hub holds more than it reads for one list, so that some may be missing.
    #[serde(default)]
    pub truncated: bool,
}

/// One trace in a line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunSummary {
    /// Names the run.
    pub trace_id: String,
    /// The first call of the tree in which most agents took part. Its timings stand for the run.
    pub root: CallRecord,
    /// The person for whom that call was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Person>,
    /// The root's state; while that is open, `AwaitingApproval` if any call of the run is.
    pub state: CallState,
    /// Who reported a part of it.
    pub agents: Vec<SpiffeId>,
    /// Calls in it. One that both ends reported counts once.
    pub calls: usize,
    /// Denials in it.
    pub denials: usize,
    /// The ways in which its approval requests have ended, each once.
    #[serde(default)]
    pub approvals: Vec<Decision>,
}

/// One trace as a tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunTree {
    /// The run in a line.
    pub summary: RunSummary,
    /// The tree, depth first, with siblings in the order in which they began. A call whose parent is missing,
    /// or cannot be its parent, is one more root.
    pub nodes: Vec<RunNode>,
    /// Decisions that belong to none of the nodes.
    pub decisions: Vec<DecisionRecord>,
    /// Whether some agent reported more of this run than one answer can take.
    pub truncated: bool,
}

/// One call in a tree. A caller's record has the callee's as its child, and that the calls which the task made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunNode {
    /// 0 for a root.
    pub depth: usize,
    /// The verified ID of the agent whose word this is.
    pub reporter: SpiffeId,
    /// The call.
    pub call: CallRecord,
    /// What was decided about it, oldest first.
    pub decisions: Vec<DecisionRecord>,
    /// What its task logged, oldest first.
    pub logs: Vec<TaskLogLine>,
}

/// Which decisions to list. The default is the first 50 of all.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[must_use]
pub struct DecisionQuery {
    pub(super) outcome: Option<DecisionOutcome>,
    pub(super) agent: Option<SpiffeId>,
    pub(super) page_size: Option<usize>,
    pub(super) page_token: String,
    // A hub of 0.1.0 refuses members that it does not know, so these are sent only when set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) caller: Option<SpiffeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) callee: Option<SpiffeId>,
}

/// A page of decisions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DecisionPage {
    /// Newest first across all pages.
    pub decisions: Vec<DecisionRecord>,
    /// Empty on the last page.
    pub next_page_token: String,
    /// Whether the hub holds more than it reads for one list, so that some may be missing.
    #[serde(default)]
    pub truncated: bool,
}

/// What has changed at the hub since the last such answer. The first says that everything has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HubChanges {
    /// Agents came, left, or changed in health or standing.
    pub agents: bool,
    /// Edges, runs or decisions changed.
    pub activity: bool,
    /// A task began or ceased to wait for approval.
    pub approvals: bool,
    /// The agents that last said they have a task waiting for approval, stopped ones too. Ask these with
    /// `ListApprovals`.
    pub awaiting_approval: Vec<SpiffeId>,
    /// Whether there are more such agents than one answer names.
    #[serde(default)]
    pub truncated: bool,
    pub(super) cursor: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct GetRun {
    pub(super) trace_id: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WatchHub {
    pub(super) cursor: String,
}

impl Counts {
    pub(super) fn add(&mut self, more: Self) {
        self.calls = self.calls.saturating_add(more.calls);
        self.failures = self.failures.saturating_add(more.failures);
        self.denials = self.denials.saturating_add(more.denials);
    }
}

impl RunQuery {
    /// Only runs that hold each of these words, eight at most, in any letter case.
    ///
    /// A word is a whole trace, task or decision ID, or names an agent, a capability or a person. Each piece of a
    /// name counts too, so `refund` finds `issue_refund`.
    pub fn search(self, words: impl Into<String>) -> Self {
        Self { search: words.into(), ..self }
    }

    /// Only runs in this state.
    pub fn state(self, state: CallState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only runs that began at this time or later.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Only runs that began before this time.
    pub fn until(self, time: Timestamp) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Only runs with a call from `caller` to `callee`.
    pub fn between(self, caller: SpiffeId, callee: SpiffeId) -> Self {
        Self { caller: Some(caller), callee: Some(callee), ..self }
    }

    /// Only runs of which this agent reported a part.
    pub fn agent(self, agent: SpiffeId) -> Self {
        Self { agent: Some(agent), ..self }
    }

    /// At most this many on a page; 200 at most.
    pub fn page_size(self, size: usize) -> Self {
        Self { page_size: Some(size), ..self }
    }

    /// Goes on from the page that gave this token.
    pub fn page_token(self, token: impl Into<String>) -> Self {
        Self { page_token: token.into(), ..self }
    }
}

impl DecisionQuery {
    /// Only those with this outcome.
    pub fn outcome(self, outcome: DecisionOutcome) -> Self {
        Self { outcome: Some(outcome), ..self }
    }

    /// Only those on calls from `caller` to `callee`.
    pub fn between(self, caller: SpiffeId, callee: SpiffeId) -> Self {
        Self { caller: Some(caller), callee: Some(callee), ..self }
    }

    /// Only those in which this agent is the caller or the callee.
    pub fn agent(self, agent: SpiffeId) -> Self {
        Self { agent: Some(agent), ..self }
    }

    /// At most this many on a page; 200 at most.
    pub fn page_size(self, size: usize) -> Self {
        Self { page_size: Some(size), ..self }
    }

    /// Goes on from the page that gave this token.
    pub fn page_token(self, token: impl Into<String>) -> Self {
        Self { page_token: token.into(), ..self }
    }
}
