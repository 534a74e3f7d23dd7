use std::{str::FromStr, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;
use weave_id::{SpiffeId, User};

use super::{
    link, payload,
    record::{Decider, Withheld},
};
use crate::{AgentInfo, Demand, Direction, Mode, PolicyInput};

/// A decision, read back from its `AUTH_CHECK` line in an audit log with [`str::parse`].
#[derive(Clone, Debug, Deserialize)]
pub struct RecordedDecision {
    version: u8,
    timestamp: Timestamp,
    decision_id: String,
    direction: Direction,
    operation: String,
    action: String,
    caller_id: SpiffeId,
    callee_id: SpiffeId,
    source_agent: Agent,
    target_agent: Agent,
    chain: Vec<SpiffeId>,
    chain_attested_by: Option<SpiffeId>,
    user: Option<User>,
    capabilities: Vec<String>,
    trust: Option<u8>,
    resource: String,
    arguments: Option<Arc<serde_json::Value>>,
    withheld: Vec<Withheld>,
    decided_by: Decider,
    decision: Decision,
    outcome: String,
    /// It may have been erased.
    #[serde(default)]
    reason: String,
    #[serde(default)]
    demands: Vec<Demand>,
    mode: Mode,
    policy_revision: Option<String>,
    #[serde(default)]
    erased: u8,
}

/// Why a line is not the record of a decision.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidRecord(String);

#[derive(Clone, Debug, Deserialize)]
struct Agent {
    name: String,
    capabilities: Vec<String>,
}

/// What came of a call, or should.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Decision {
    Allow,
    Deny,
}

impl FromStr for RecordedDecision {
    type Err = InvalidRecord;

    fn from_str(line: &str) -> Result<Self, InvalidRecord> {
        let mut record: Self =
            serde_json::from_str(line).map_err(|error| InvalidRecord(error.to_string()))?;
        if record.erased != 0 {
            record.arguments = None;
        }
        match record.version {
            link::VERSION | payload::VERSION => Ok(record),
            other => Err(InvalidRecord(format!(
                "its format is version {other}, and {} is the latest known",
                payload::VERSION
            ))),
        }
    }
}

impl RecordedDecision {
    /// The decision's ID.
    pub fn id(&self) -> &str {
        &self.decision_id
    }

    /// When it was made, in RFC 3339.
    pub fn timestamp(&self) -> String {
        self.timestamp.to_string()
    }

    /// Whether the call went ahead.
    pub fn is_allowed(&self) -> bool {
        self.decision == Decision::Allow
    }

    /// The approvals that policy demanded, without their titles. A call that was refused with any could not wait.
    pub fn demands(&self) -> &[Demand] {
        &self.demands
    }

    /// The record's `outcome`, such as `undefined`.
    pub fn outcome(&self) -> &str {
        &self.outcome
    }

    /// What the caller was told, or `(erased)`.
    pub fn reason(&self) -> &str {
        if self.erased != 0 && self.reason.is_empty() { "(erased)" } else { &self.reason }
    }

    /// Whether the record had the call's arguments until they were erased.
    pub fn are_arguments_erased(&self) -> bool {
        self.erased != 0 && !self.withheld.contains(&Withheld::Arguments)
    }

    /// What made the decision.
    pub fn decided_by(&self) -> Decider {
        // Version 0.1.0 put this built-in rule down to the policy.
        let is_built_in = self.operation == "WatchStanding"
            && self.reason == "a member of a hub always follows its standing";
        if is_built_in { Decider::Guard } else { self.decided_by }
    }

    /// The version of the policy that decided, if it had one.
    pub fn policy_revision(&self) -> Option<&str> {
        self.policy_revision.as_deref()
    }

    /// The input as policy saw it, but with the [`unknown`](Self::unknown) parts empty.
    pub fn input(&self) -> PolicyInput {
        let info = |agent: &Agent| AgentInfo::new(&agent.name).with_capabilities(agent.capabilities.clone());
        let input =
            PolicyInput::new(self.direction, self.caller_id.clone(), self.callee_id.clone(), &self.operation)
                .with_action(&self.action)
                .with_agents(info(&self.source_agent), info(&self.target_agent))
                .with_chain(self.chain.clone(), self.chain_attested_by.clone())
                .with_user(self.user.clone())
                .with_standing(self.capabilities.clone(), self.trust)
                .with_resource(self.resource.clone())
                .stamped_at(self.mode, self.timestamp);
        self.arguments.iter().cloned().fold(input, PolicyInput::with_arguments)
    }

    /// The parts of the input that the log did not keep, such as `input.arguments`.
    pub fn unknown(&self) -> Vec<&'static str> {
        let erased = self.are_arguments_erased().then_some(&Withheld::Arguments);
        erased.into_iter().chain(&self.withheld).flat_map(|withheld| withheld.paths()).copied().collect()
    }
}
