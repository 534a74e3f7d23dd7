//! The parameters and results of the operators' methods.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::{ContextId, TaskId, TaskState, Timestamp};
use weave_id::SpiffeId;

use crate::erasure::Erasure;

/// The method that lists every owner's tasks.
pub const LIST: &str = "ListAllTasks";
/// The method that shows one task with its steps.
pub const INSPECT: &str = "InspectTask";
/// The method that also shows its payloads.
pub const READ_PAYLOADS: &str = "ReadTaskPayloads";
/// The method that cancels any owner's task.
pub const CANCEL: &str = "CancelAnyTask";
/// The method that runs a failed task again.
pub const RERUN: &str = "RerunTask";
/// The method that erases tasks.
pub const ERASE: &str = "EraseTasks";

/// Which tasks to list. The default is all of them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct TaskFilter {
    /// Only those that have not ended.
    pub open: bool,
    /// Only those with a problem of this kind.
    pub problem: Option<ProblemKind>,
    /// Only in this state.
    pub state: Option<TaskState>,
    /// Only of this capability.
    pub capability: Option<String>,
    /// Only of this caller, or of the person with this ID.
    pub owner: Option<SpiffeId>,
    /// Empty for the first page.
    pub page_token: String,
}

/// Some of an agent's tasks.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskSummaryPage {
    /// There may be none even though more pages follow.
    pub tasks: Vec<TaskSummary>,
    /// Empty on the last page.
    pub next_page_token: String,
}

/// The parameters of a method about one task.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedTask {
    /// The task.
    pub id: TaskId,
}

/// A task as an operator sees it. It holds no payload.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskSummary {
    /// The task.
    pub id: TaskId,
    /// Its conversation.
    pub context_id: ContextId,
    /// Its state.
    pub state: TaskState,
    /// What it runs.
    pub capability: String,
    /// The version that the capability had when the task began.
    pub version: Option<String>,
    /// Whether it is journaled.
    pub durable: bool,
    /// Its caller.
    pub owner: String,
    /// The person for whom it runs, with only an issuer and a subject.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<weave_id::User>,
    /// On whose behalf its caller acts, origin first.
    pub chain: Vec<SpiffeId>,
    /// The trace of its run.
    pub trace_id: Option<String>,
    /// When it began.
    pub started_at: Option<Timestamp>,
    /// When its status began.
    pub status_since: Timestamp,
    /// `approval`, `renewal`, `input`, `retry`, `call`, `message` or `timer`.
    pub waits_for: Option<String>,
    /// When it is next looked at, if nothing comes before.
    pub wakes_at: Option<Timestamp>,
    /// Whether it has ended in the middle of a step, which may have had its effect.
    pub ended_in_step: bool,
    /// Set if it is held or stuck.
    pub problem: Option<Problem>,
}

/// Why a task does not go on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Problem {
    /// Its kind.
    pub kind: ProblemKind,
    /// In words.
    pub reason: String,
    /// Since when.
    pub since: Timestamp,
}

/// The kinds of [`Problem`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProblemKind {
    /// It waits for code that fits its journal and its version.
    Held,
    /// Anything else, such as a step that keeps failing or a refusal by policy.
    Stuck,
}

/// One task in full.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskDetails {
    /// What a list shows of it.
    #[serde(flatten)]
    pub task: TaskSummary,
    /// Its latest steps, in order.
    pub steps: Vec<StepSummary>,
    /// How many steps came before those.
    pub earlier_steps: usize,
    /// The patches whose new side it takes.
    pub patches: Vec<String>,
    /// How often an operator has run it again.
    pub reruns: u32,
    /// Its open approval requests.
    pub approvals: Vec<RequestSummary>,
    /// Its open calls.
    pub calls: Vec<CallSummary>,
    /// Only with the right to read payloads.
    pub payloads: Option<Payloads>,
}

/// One step of a durable task.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepSummary {
    /// Its name and occurrence.
    pub name: String,
    /// How far it has come.
    pub state: StepState,
    /// How many of its attempts have failed and were followed by a pause.
    pub failed_attempts: u32,
    /// When the next attempt is due.
    pub next_attempt: Option<Timestamp>,
    /// Its result as recorded, or else its latest error. Only with the right to read payloads.
    pub result: Option<Payload>,
}

/// How far a step has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepState {
    /// It has no result, and may have had its effect.
    Started,
    /// An attempt has failed, and the next has not begun.
    Retrying,
    /// Its result is recorded.
    Done,
    /// Its error is recorded.
    Failed,
}

/// An open approval request.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestSummary {
    /// Its ID.
    pub id: String,
    /// Who may decide it.
    pub approvers: Vec<String>,
    /// When it can be decided no more.
    pub expires_at: Timestamp,
    /// What is to be approved. Only with the right to read payloads.
    pub action: Option<Payload>,
}

/// A task that the inspected one has started at another agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallSummary {
    /// The agent.
    pub agent: String,
    /// What it was asked to do.
    pub capability: String,
    /// The task, once that agent has said which it is.
    pub task_id: Option<TaskId>,
}

/// What a task was given, and what it has said.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Payloads {
    /// The input of its first message.
    pub input: Payload,
    /// The text of its status, such as why it failed.
    pub status: Payload,
    /// Its output so far.
    pub output: Payload,
}

/// A value that may hold personal data.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Payload {
    /// The whole of it.
    Value(Value),
    /// It has this many bytes as JSON, which is too many to show.
    TooLarge(usize),
}

/// What to erase, for [`Operator::erase`](super::Operator::erase).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EraseTasks {
    /// Which tasks.
    pub of: Erasure,
    /// Cancels those that are open, and gives up cancels that are still undelivered. Otherwise either is an error.
    #[serde(default)]
    pub force: bool,
}

/// What an erasure has removed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErasureReport {
    /// How many tasks.
    pub tasks: usize,
    /// How many values of memory.
    pub memory_values: usize,
    /// How many audit records have lost their payloads.
    pub audit_records: u64,
    /// What could not be erased, in words.
    pub kept: Vec<String>,
    /// Whether more tasks fit than one request erases, so that it must be made again.
    pub has_more: bool,
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Payload(..)")
    }
}
