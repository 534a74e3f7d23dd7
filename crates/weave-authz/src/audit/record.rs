use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use weave_id::{SpiffeId, User};

use super::{link::VERSION, payload, to_json};
use crate::{
    AuditLevel, Demand, Direction, Mode, Outcome, Permit, PolicyInput, Refusal, RefusalKind, Verdict,
    input::TracePart,
};

const MAX_ARGUMENT_BYTES: usize = 16 << 10;

/// The record of a decision. It has no place for error details, which may quote arguments or message text.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Record<'a> {
    version: u8,
    event_type: &'static str,
    timestamp: Timestamp,
    level: AuditLevel,
    decision_id: &'a str,
    trace_id: Option<TracePart<16>>,
    span_id: Option<TracePart<8>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_id: Option<&'a str>,
    direction: Direction,
    operation: &'a str,
    action: &'a str,
    caller_id: &'a str,
    callee_id: &'a str,
    source_agent: Agent<'a>,
    target_agent: Agent<'a>,
    chain: &'a [SpiffeId],
    chain_attested_by: Option<&'a SpiffeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a User>,
    capabilities: &'a [String],
    trust: Option<u8>,
    resource: &'a str,
    /// The input, and whether its arguments are kept.
    #[serde(serialize_with = "withheld")]
    withheld: (&'a PolicyInput, bool),
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    listing: bool,
    decided_by: Decider,
    pub(super) decision: &'static str,
    pub(super) outcome: &'static str,
    /// `None` if it is in the payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty", serialize_with = "untitled")]
    demands: &'a [Demand],
    mode: Mode,
    pub(super) policy_revision: Option<&'a str>,
    /// In seconds.
    duration: f64,
    #[serde(skip)]
    payload: Erasable<'a>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Erasable<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a crate::Arguments>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

/// What made a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Decider {
    /// The policy for calls.
    Policy,
    /// A check outside policy, such as a peer pattern or a chain's signatures.
    Guard,
    /// The authority for handoffs, which has a policy of its own.
    Handoff,
}

/// A key of the input that held more than the record does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Withheld {
    Arguments,
    Communication,
    Context,
    SourceAgent,
    TargetAgent,
}

/// A description is long, and a URL may hold a secret.
#[derive(Clone, Copy, Serialize)]
struct Agent<'a> {
    name: &'a str,
    capabilities: &'a [String],
}

impl<'a> Record<'a> {
    pub(crate) fn of_permit(
        input: &'a PolicyInput,
        level: AuditLevel,
        took: Duration,
        permit: &'a Permit,
    ) -> Self {
        let outcome = match (input.mode(), permit.verdict.outcome()) {
            (Mode::Disabled, _) => "skipped",
            (_, Outcome::Unavailable) => "unavailable",
            _ => "allow",
        };
        let record = Self::new(input, level, took, permit.decision_id(), &permit.verdict);
        Self { decision: "allow", outcome, ..record }.stating(permit.reason(), &permit.verdict)
    }

    pub(crate) fn of_refusal(
        input: &'a PolicyInput,
        level: AuditLevel,
        took: Duration,
        refusal: &'a Refusal,
    ) -> Self {
        Self::new(input, level, took, refusal.decision_id(), &refusal.verdict).overruled_by(refusal)
    }

    pub(super) fn overruled_by(self, refusal: &'a Refusal) -> Self {
        let outcome = match refusal.kind() {
            RefusalKind::Denied => "denied",
            RefusalKind::Undefined => "undefined",
            RefusalKind::Failed => "failed",
            RefusalKind::Unavailable => "unavailable",
            RefusalKind::Unaudited => "unaudited",
        };
        let record = if refusal.kind() == RefusalKind::Unaudited { self.by_guard() } else { self };
        Self { decision: "deny", outcome, ..record }.stating(refusal.reason(), &refusal.verdict)
    }

    pub(super) fn encode(&self) -> serde_json::Result<Vec<u8>> {
        match self.payload {
            Erasable { arguments: None, reason: None } => to_json(self),
            _ => payload::attach(&to_json(self)?, &self.payload),
        }
    }

    pub(crate) fn by_guard(self) -> Self {
        Self { decided_by: Decider::Guard, ..self }
    }

    pub(crate) fn decision_id(&self) -> &'a str {
        self.decision_id
    }

    pub(super) fn with_arguments(self) -> Self {
        let (input, _) = self.withheld;
        let fits = |arguments: &&crate::Arguments| {
            !arguments.is_null() && serde_json::to_writer(&mut [0; MAX_ARGUMENT_BYTES][..], arguments).is_ok()
        };
        let arguments = input.unparsed_arguments().filter(fits);
        Self {
            payload: Erasable { arguments, ..self.payload },
            withheld: (input, arguments.is_some()),
            ..self
        }
    }

    fn stating(self, reason: &'a str, verdict: &Verdict) -> Self {
        let may_quote = verdict.may_quote_payload() && self.withheld.0.has_payload();
        let payload = Erasable { reason: may_quote.then_some(reason), ..self.payload };
        Self { reason: (!may_quote).then_some(reason), payload, ..self }
    }

    fn new(
        input: &'a PolicyInput,
        level: AuditLevel,
        took: Duration,
        decision_id: &'a str,
        verdict: &'a Verdict,
    ) -> Self {
        let (source, target) =
            input.agents().map(|(source, target)| (source.offered(), target.offered())).unzip();
        let is_handoff = !input.resource().is_empty() || !input.context().is_empty();
        Self {
            version: VERSION,
            event_type: "AUTH_CHECK",
            timestamp: input.stamp(),
            level,
            decision_id,
            trace_id: input.trace().0,
            span_id: input.trace().1,
            task_id: input.task(),
            direction: input.direction(),
            operation: input.operation(),
            action: input.action(),
            caller_id: input.caller().as_str(),
            callee_id: input.callee().as_str(),
            source_agent: Agent { name: input.caller_name(), capabilities: source.unwrap_or_default() },
            target_agent: Agent { name: input.callee_name(), capabilities: target.unwrap_or_default() },
            chain: input.chain(),
            chain_attested_by: input.chain_attested_by(),
            user: input.user(),
            capabilities: input.capabilities(),
            trust: input.trust(),
            resource: input.resource(),
            payload: Erasable::default(),
            withheld: (input, false),
            listing: input.is_for_listing(),
            decided_by: if is_handoff { Decider::Handoff } else { Decider::Policy },
            decision: "deny",
            outcome: "denied",
            reason: None,
            demands: verdict.demands(),
            mode: input.mode(),
            policy_revision: verdict.revision(),
            duration: took.as_secs_f64(),
        }
    }
}

impl Withheld {
    pub(super) fn paths(self) -> &'static [&'static str] {
        match self {
            Self::Arguments => &["input.arguments"],
            Self::Communication => {
                &["input.communication.message_preview", "input.communication.message_length"]
            }
            Self::Context => &["input.context"],
            Self::SourceAgent => &["input.source_agent.description", "input.source_agent.url"],
            Self::TargetAgent => &["input.target_agent.description", "input.target_agent.url"],
        }
    }
}

fn untitled<S: Serializer>(demands: &&[Demand], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(demands.iter().map(Demand::untitled))
}

fn withheld<S: Serializer>(kept: &(&PolicyInput, bool), serializer: S) -> Result<S::Ok, S::Error> {
    let (input, has_arguments) = *kept;
    let keys = [
        (
            Withheld::Arguments,
            !has_arguments && input.unparsed_arguments().is_some_and(|arguments| !arguments.is_null()),
        ),
        (Withheld::Communication, input.message_length() > 0),
        (Withheld::Context, !input.context().is_empty()),
        (Withheld::SourceAgent, input.agents().is_some_and(|(source, _)| source.has_description_or_url())),
        (Withheld::TargetAgent, input.agents().is_some_and(|(_, target)| target.has_description_or_url())),
    ];
    serializer.collect_seq(keys.into_iter().filter_map(|(key, is_withheld)| is_withheld.then_some(key)))
}
