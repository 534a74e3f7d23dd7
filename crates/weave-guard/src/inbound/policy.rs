//! The rules for letting a caller in: peer patterns, then policy.

use std::{ops::Deref, sync::Arc};

use weave_a2a::Error;
use weave_authz::{AuditLevel, Direction};
use weave_id::{PeerPattern, SpiffeId};

use crate::{LiveDecision, Policy, PossibleSkills, Subject, observe::TraceScope};

/// Policy's action for a task that names no skill, and whose backend picks one.
pub const ANY_SKILL: &str = "SendMessage";

/// An agent's [`Policy`], with the rules of its skills. Tasks share it with the guard, since they ask again long
/// after their request has gone.
pub struct InboundPolicy {
    policy: Arc<Policy>,
    skills: Vec<SkillRule>,
    possible: Option<PossibleSkills>,
}

/// What holds for one skill beside policy.
#[derive(Debug, Clone)]
pub struct SkillRule {
    /// Its `skillId`, and policy's `action`.
    pub name: String,
    /// A caller must fit one of these, if there are any.
    pub peers: Vec<PeerPattern>,
    /// The level of its audit records.
    pub audit_level: AuditLevel,
}

impl InboundPolicy {
    /// The rules for callers of these skills.
    pub fn new(policy: Arc<Policy>, skills: Vec<SkillRule>) -> Self {
        Self { policy, skills, possible: None }
    }

    /// Says what a task whose action is [`ANY_SKILL`] might run. It must pass the rules of each.
    #[must_use]
    pub fn with_possible_skills(self, possible: Option<PossibleSkills>) -> Self {
        Self { possible, ..self }
    }

    /// Applies the peer patterns, which hold in every mode. Policy is yet to be asked.
    pub async fn check_peer(
        &self,
        caller: &SpiffeId,
        operation: &str,
        subject: Option<&Subject>,
    ) -> Result<LiveDecision, Error> {
        let decision = self.decision(caller, operation, subject);
        if subject.is_some_and(|subject| !self.admits(caller, operation, &subject.action)) {
            return Err(decision.refuse("the caller fits none of the capability's peer patterns").await);
        }
        Ok(decision)
    }

    /// Like [`check_peer`](Self::check_peer), without the peer patterns.
    pub fn decision(&self, peer: &SpiffeId, operation: &str, subject: Option<&Subject>) -> LiveDecision {
        let rule = subject.and_then(|subject| self.rule(&subject.action));
        LiveDecision::new(
            &self.policy,
            self.input(Direction::Inbound, peer, operation),
            subject,
            TraceScope::current(),
        )
        .at_level(rule.map(|rule| rule.audit_level).unwrap_or_default())
        .with_known_action(rule.is_some())
        .covering(subject.and_then(|subject| self.possible_skills(operation, &subject.action)).cloned())
    }

    /// Whether `caller` fits the peer patterns of whatever `action` may run.
    pub fn admits(&self, caller: &SpiffeId, operation: &str, action: &str) -> bool {
        match self.possible_skills(operation, action) {
            Some(_) => self.skills.iter().all(|rule| rule.admits(caller)),
            None => self.rule(action).is_none_or(|rule| rule.admits(caller)),
        }
    }

    /// The level of a skill's audit records.
    pub fn audit_level(&self, skill: &str) -> AuditLevel {
        self.rule(skill).map(|rule| rule.audit_level).unwrap_or_default()
    }

    /// The skills that have rules.
    pub fn skills(&self) -> &[SkillRule] {
        &self.skills
    }

    fn rule(&self, skill: &str) -> Option<&SkillRule> {
        self.skills.iter().find(|rule| rule.name == skill)
    }

    fn possible_skills(&self, operation: &str, action: &str) -> Option<&PossibleSkills> {
        // Where the operator lists the skills no such message is passed on, and its caller is told to name one.
        let is_passed_on =
            || self.skills.is_empty() || !matches!(operation, "SendMessage" | "SendStreamingMessage");
        self.possible.as_ref().filter(|_| action == ANY_SKILL && is_passed_on())
    }
}

impl Deref for InboundPolicy {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.policy
    }
}

impl SkillRule {
    /// Whether `caller` fits the peer patterns.
    pub fn admits(&self, caller: &SpiffeId) -> bool {
        self.peers.is_empty() || self.peers.iter().any(|pattern| pattern.matches(caller))
    }
}
