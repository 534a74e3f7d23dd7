//! Any record, read back as far as searching and erasing need.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{link::Link, payload};

pub(super) const DECISION: &str = "AUTH_CHECK";

/// What a record says of who did what. A member that it lacks is `None`.
///
/// All of it is read from a file, so it may hold any text.
#[derive(Deserialize)]
pub struct AuditEntry {
    pub(super) event_type: String,
    pub(super) timestamp: Timestamp,
    pub(super) agent_id: Option<String>,
    decision_id: Option<String>,
    trace_id: Option<String>,
    span_id: Option<String>,
    task_id: Option<String>,
    caller_id: Option<String>,
    #[serde(default)]
    chain: Vec<String>,
    user: Option<weave_id::User>,
    direction: Option<String>,
    operation: Option<String>,
    action: Option<String>,
    decision: Option<String>,
    outcome: Option<String>,
    reason: Option<String>,
    #[serde(default)]
    details: Value,
    /// These two stay text, so that they are shown exactly, however deep they nest.
    arguments: Option<Box<RawValue>>,
    payload: Option<Box<RawValue>>,
    erased: Option<u8>,
}

impl AuditEntry {
    /// An overwrite that a crash cut short leaves no JSON, but the rest of its record is whole.
    pub(super) fn of(line: &[u8]) -> Option<Self> {
        let without_payload = || serde_json::from_slice(&Link::of(line)?.payload?.erased_from(line)).ok();
        serde_json::from_slice(line).ok().or_else(without_payload)
    }

    /// Passes over most lines that hold no payload of either format, unparsed.
    pub(super) fn of_holder(line: &[u8]) -> Option<Self> {
        let names_one = |line: &str| line.contains(r#""arguments":"#) || line.contains(r#""digest":"#);
        (line.starts_with(payload::OPENING) || str::from_utf8(line).is_ok_and(names_one))
            .then(|| Self::of(line))?
    }

    /// Such as `AUTH_CHECK`.
    pub fn event_type(&self) -> &str {
        &self.event_type
    }

    /// When it was written, in RFC 3339, to the millisecond.
    pub fn timestamp(&self) -> String {
        format!("{:.3}", self.timestamp)
    }

    /// The decision that it is, or that it follows from.
    pub fn decision_id(&self) -> Option<&str> {
        self.decision_id.as_deref()
    }

    /// The run that it is part of.
    pub fn trace_id(&self) -> Option<&str> {
        self.trace_id.as_deref()
    }

    /// The task that it names. The decision that starts a task names none.
    pub fn task_id(&self) -> Option<&str> {
        self.detail("task_id").or(self.task_id.as_deref())
    }

    /// Who made the call, which for an approval is the approver.
    pub fn caller(&self) -> Option<&str> {
        self.caller_id().or(self.detail("approver"))
    }

    /// The person for whom the call was made, which for an approval is the approver.
    pub fn user(&self) -> Option<&weave_id::User> {
        self.user.as_ref()
    }

    /// The person's ID, or the first of the chain, or else the caller. For an approval, that of its task.
    pub fn origin(&self) -> Option<&str> {
        let person = self.user().map(|user| user.id().as_str());
        self.detail("origin").or(person).or(self.chain.first().map(String::as_str)).or(self.caller_id())
    }

    /// The method that was called, if it is a decision.
    pub fn operation(&self) -> Option<&str> {
        self.operation.as_deref()
    }

    /// The capability, or else the operation.
    pub fn action(&self) -> Option<&str> {
        self.action.as_deref().or(self.detail("action")).or(self.detail("capability"))
    }

    /// Its `outcome` and then its `decision`, as far as it has them.
    pub fn outcomes(&self) -> impl Iterator<Item = &str> {
        let (outcome, decision) = (self.outcome.as_deref(), self.decision.as_deref());
        outcome.or(self.detail("outcome")).into_iter().chain(decision.or(self.detail("decision")))
    }

    /// What the caller was told, if it is a decision.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The `details` of an event, or null.
    pub fn details(&self) -> &Value {
        &self.details
    }

    /// The arguments of a decision, if they are kept.
    pub fn arguments(&self) -> Option<&RawValue> {
        self.arguments.as_deref()
    }

    /// The `payload` of an event, if it is kept.
    pub fn payload(&self) -> Option<&RawValue> {
        self.payload.as_deref()
    }

    /// Whether it had a payload that is erased.
    pub fn is_erased(&self) -> bool {
        self.erased == Some(1)
    }

    /// What the records of one request have in common. The agent chooses the span, so no caller can share another's.
    pub(super) fn request(&self) -> Option<&str> {
        self.span_id.as_deref().or(self.decision_id())
    }

    /// Its ID, if it lets this agent ask about a call that it has made. It holds the arguments of that call.
    pub(super) fn follow_up(&self) -> Option<&str> {
        let is_outbound = self.direction.as_deref() == Some("outbound");
        self.decision_id()
            .filter(|_| is_outbound && self.operation().is_some_and(|it| !it.starts_with("Send")))
    }

    /// The task that this event's request is about, and that request.
    pub(super) fn task_of_request(&self) -> Option<(&str, &str)> {
        self.detail("task_id").zip(self.request())
    }

    /// Whether it is of format 1, and has arguments or an approval's digest among what is hashed.
    pub(super) fn has_hashed_payload(&self) -> bool {
        let has_digest = self.event_type.starts_with("APPROVAL_") && self.detail("digest").is_some();
        self.erased.is_none() && (self.arguments.is_some() || has_digest)
    }

    fn caller_id(&self) -> Option<&str> {
        self.caller_id.as_deref().or(self.detail("caller_id"))
    }

    fn detail(&self, key: &str) -> Option<&str> {
        self.details.get(key)?.as_str()
    }
}

impl std::fmt::Debug for AuditEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AuditEntry").field("event_type", &self.event_type).finish_non_exhaustive()
    }
}
