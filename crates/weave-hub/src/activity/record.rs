//! What an agent says of its own calls. No record holds a payload.
//!
//! Every text in a record is the reporter's word, and is to be shown as text.

use std::{collections::HashSet, time::Duration};

use serde::{Deserialize, Serialize};
use weave_a2a::Timestamp;
use weave_agent::Decision;
use weave_authz::Direction;
use weave_id::SpiffeId;

use super::Person;

const MAX_NAME_BYTES: usize = 128;
/// The longest subject that OpenID Connect allows.
const MAX_CLAIM_BYTES: usize = 255;
const MAX_REASON_BYTES: usize = 512;
const MAX_MESSAGE_BYTES: usize = 2048;
/// The most that one answer to an approval adds to a record's JSON.
const ANSWER_BYTES: usize = 36;
/// The same for `openAt`.
const OPEN_AT_BYTES: usize = 40;
/// The same for a person, without their texts.
const PERSON_BYTES: usize = 56;
/// How far a reporter's clock may be ahead of the hub's.
const CLOCK_LEAD: Duration = Duration::from_secs(60);
/// How far the clocks of one agent's replicas may differ.
const CLOCK_SKEW: Duration = Duration::from_secs(1);

/// One call, as one of its two ends saw it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CallRecord {
    /// `Inbound` is the callee's record of its task, `Outbound` the caller's record of its call.
    pub direction: Direction,
    /// Who called.
    pub caller: SpiffeId,
    /// Who was called.
    pub callee: SpiffeId,
    /// The person for whom the task runs. A caller's record leaves that to its decision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Person>,
    /// What was called.
    pub capability: String,
    /// The callee's task, if the reporter knows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// How far it has come.
    pub state: CallState,
    /// By the reporter's clock.
    pub started_at: Timestamp,
    /// Absent while it runs or waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// When the reporter last saw it run or wait. It tells a failed task that was run again from a late record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_at: Option<Timestamp>,
    /// The W3C trace ID: 32 hex digits.
    pub trace_id: String,
    /// 16 hex digits. A later record with this ID, from the same reporter, brings the call up to date.
    pub span_id: String,
    /// The caller's call that began this task, or the task that made this call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_span_id: Option<String>,
    /// The request that began this task. The decision that let it in belongs to that span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_span_id: Option<String>,
    /// The ways in which the task's approval requests have ended, each once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Decision>,
}

/// How far a call has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallState {
    /// Under way.
    Running,
    /// It waits for a person's approval.
    AwaitingApproval,
    /// A task waits for its caller's next message or a renewed delegation. A caller no longer listens to a
    /// task that goes on.
    Waiting,
    /// Ended well.
    Completed,
    /// Ended with an error, was rejected, or reached nobody.
    Failed,
    /// Ended at the caller's wish.
    Canceled,
    /// The policy at one end or the other refused it.
    Denied,
}

/// One decision of the reporter's policy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DecisionRecord {
    /// The key in the reporter's audit log.
    pub decision_id: String,
    /// `Inbound` if the callee decided, `Outbound` if the caller did.
    pub direction: Direction,
    /// Who called.
    pub caller: SpiffeId,
    /// Who was called.
    pub callee: SpiffeId,
    /// The person for whom the call was made. For `DecideApproval`, that is the approver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Person>,
    /// The protocol's method, such as `SendMessage`.
    pub operation: String,
    /// The capability, or else the operation again.
    pub action: String,
    /// What came of it.
    pub outcome: DecisionOutcome,
    /// The policy's stated reason, or else empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// By the reporter's clock.
    pub time: Timestamp,
    /// The run that it belongs to. An approver's answer belongs to the run that asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// The call that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub span_id: Option<String>,
    /// The reporter's task that it concerns, or that made the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// For an allowed `DecideApproval`, what the approver answered, once that is saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Decision>,
}

/// What came of a decision.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DecisionOutcome {
    /// The call went ahead.
    Allowed,
    /// It was refused: policy said no, or said nothing.
    Denied,
    /// It was refused because no decision could be made or audited.
    Failed,
}

/// One line that a task logged.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaskLogLine {
    /// By the reporter's clock.
    pub time: Timestamp,
    /// `trace`, `debug`, `info`, `warn` or `error`.
    pub level: String,
    /// The text.
    pub message: String,
    /// The task that logged it.
    pub task_id: String,
    /// The task's run.
    pub trace_id: String,
}

/// Any of the three.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Entry {
    Call(CallRecord),
    Decision(DecisionRecord),
    Log(TaskLogLine),
}

impl CallRecord {
    /// The end whose record this is.
    pub fn reporter(&self) -> &SpiffeId {
        speaker(self.direction, &self.caller, &self.callee)
    }

    pub(super) fn peer(&self) -> &SpiffeId {
        speaker(self.direction, &self.callee, &self.caller)
    }

    /// Takes a newer record of the same call. Only those from before a task's end know its approvals.
    pub(super) fn update(&mut self, newer: &Self) {
        let approvals = distinct(self.approvals.iter().chain(&newer.approvals));
        // Two replicas may report one task, and the earlier word may come later.
        if !self.state.has_ended() || self.is_rerun_in(newer) {
            self.clone_from(newer);
        }
        self.approvals = approvals;
    }

    /// A failure is the only end that something can follow.
    fn is_rerun_in(&self, newer: &Self) -> bool {
        let (CallState::Failed, Some(failed_at)) = (self.state, self.ended_at) else { return false };
        // In doubt it stays failed: a rerun's end corrects that, and nothing would correct the opposite.
        newer.ended_at > Some(failed_at) || newer.open_at > Some(failed_at.after(CLOCK_SKEW))
    }

    pub(super) fn weight(&self) -> usize {
        let task = self.task_id.as_deref().unwrap_or_default();
        360 + ANSWER_BYTES * self.approvals.len()
            + OPEN_AT_BYTES * usize::from(self.open_at.is_some())
            + weigh_person(self.user.as_ref())
            + weigh([self.caller.as_str(), self.callee.as_str(), &self.capability, task])
    }
}

impl CallState {
    /// Whether the call is over.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::AwaitingApproval | Self::Waiting)
    }
}

impl DecisionRecord {
    /// The end that decided.
    pub fn reporter(&self) -> &SpiffeId {
        speaker(self.direction, &self.caller, &self.callee)
    }

    pub(super) fn peer(&self) -> &SpiffeId {
        speaker(self.direction, &self.callee, &self.caller)
    }

    pub(super) fn is_refusal(&self) -> bool {
        self.outcome != DecisionOutcome::Allowed
    }

    pub(super) fn weight(&self) -> usize {
        let Self { decision_id, caller, callee, operation, action, reason, task_id, .. } = self;
        let task = task_id.as_deref().unwrap_or_default();
        280 + ANSWER_BYTES * usize::from(self.answer.is_some())
            + weigh_person(self.user.as_ref())
            + weigh([decision_id, caller.as_str(), callee.as_str(), operation, action, reason, task])
    }
}

impl TaskLogLine {
    /// A line that is logged now.
    pub fn new(
        level: impl Into<String>,
        message: impl Into<String>,
        task_id: impl Into<String>,
        trace_id: impl Into<String>,
    ) -> Self {
        Self {
            time: Timestamp::now(),
            level: level.into(),
            message: message.into(),
            task_id: task_id.into(),
            trace_id: trace_id.into(),
        }
    }
}

impl std::fmt::Debug for TaskLogLine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TaskLogLine").field("task_id", &self.task_id).finish_non_exhaustive()
    }
}

impl Entry {
    pub(super) fn trace_id(&self) -> Option<&str> {
        match self {
            Self::Call(call) => Some(&call.trace_id),
            Self::Decision(decision) => decision.trace_id.as_deref(),
            Self::Log(line) => Some(&line.trace_id),
        }
    }

    /// The end that is not the reporter.
    pub(super) fn peer(&self) -> Option<&SpiffeId> {
        match self {
            Self::Call(call) => Some(call.peer()),
            Self::Decision(decision) => Some(decision.peer()),
            Self::Log(_) => None,
        }
    }

    /// Whether it is well formed, and `agent`'s to report.
    pub(super) fn is_fit_from(&self, agent: &SpiffeId) -> bool {
        let is_span = |id: &String| is_hex(id, 16);
        // Up to the year 6429, which every reader can write down again.
        let is_time = |time: &Timestamp| (0..1 << 47).contains(&time.unix_millis());
        self.trace_id().is_none_or(is_trace_id)
            && match self {
                Self::Call(call) => {
                    call.reporter() == agent
                        && is_span(&call.span_id)
                        && call.parent_span_id.iter().chain(&call.request_span_id).all(is_span)
                        && is_time(&call.started_at)
                        && call.ended_at.iter().chain(&call.open_at).all(is_time)
                }
                Self::Decision(decision) => {
                    decision.reporter() == agent
                        && decision.span_id.iter().all(is_span)
                        && is_time(&decision.time)
                }
                Self::Log(line) => is_time(&line.time),
            }
    }

    /// Cuts each text to its limit.
    pub(super) fn clipped(mut self) -> Self {
        let name = |text: &mut String| clip(text, MAX_NAME_BYTES);
        let person = |user: &mut Option<Person>| {
            user.iter_mut().flat_map(Person::texts_mut).for_each(|text| clip(text, MAX_CLAIM_BYTES));
        };
        match &mut self {
            Self::Call(call) => {
                person(&mut call.user);
                call.task_id.iter_mut().chain([&mut call.capability]).for_each(name);
                call.approvals = distinct(&call.approvals);
            }
            Self::Decision(DecisionRecord {
                decision_id, operation, action, reason, task_id, user, ..
            }) => {
                person(user);
                task_id.iter_mut().chain([decision_id, operation, action]).for_each(name);
                clip(reason, MAX_REASON_BYTES);
            }
            Self::Log(line) => {
                [&mut line.level, &mut line.task_id].into_iter().for_each(name);
                clip(&mut line.message, MAX_MESSAGE_BYTES);
            }
        }
        self
    }

    /// No less than its length as JSON, if it is well formed.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Call(call) => call.weight(),
            Self::Decision(decision) => decision.weight(),
            Self::Log(line) => 160 + weigh([&line.level, &line.message, &line.task_id].map(String::as_str)),
        }
    }
}

/// Each answer once, in the order in which they first come.
pub(super) fn distinct<'a>(answers: impl IntoIterator<Item = &'a Decision>) -> Vec<Decision> {
    let mut seen = HashSet::new();
    answers.into_iter().copied().filter(|answer| seen.insert(*answer)).collect()
}

/// The time by which a record is listed, so that a date in the future keeps nothing at the top.
pub(super) fn believed(reported: Timestamp, received: Timestamp) -> Timestamp {
    reported.min(received.after(CLOCK_LEAD))
}

pub(super) fn is_send(operation: &str) -> bool {
    matches!(operation, "SendMessage" | "SendStreamingMessage")
}

pub(super) fn is_trace_id(text: &str) -> bool {
    is_hex(text, 32)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn clip(text: &mut String, max_bytes: usize) {
    if text.len() > max_bytes {
        // A new string, as truncating would keep the room of the old.
        *text = format!("{}…", &text[..text.floor_char_boundary(max_bytes - '…'.len_utf8())]);
    }
}

pub(super) fn weigh_person(person: Option<&Person>) -> usize {
    person.map_or(0, |person| PERSON_BYTES + weigh(person.texts()))
}

fn weigh<'a>(texts: impl IntoIterator<Item = &'a str>) -> usize {
    let escaped = |byte: u8| match byte {
        ..b' ' => 6,
        b'"' | b'\\' => 2,
        _ => 1,
    };
    texts.into_iter().flat_map(str::bytes).map(escaped).sum()
}

fn speaker<'a>(direction: Direction, caller: &'a SpiffeId, callee: &'a SpiffeId) -> &'a SpiffeId {
    if direction == Direction::Inbound { callee } else { caller }
}
