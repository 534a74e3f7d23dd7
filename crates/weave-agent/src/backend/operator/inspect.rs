//! A task as an operator sees it.

use std::{
    collections::{HashMap, HashSet},
    time::UNIX_EPOCH,
};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use weave_a2a::{Error, Timestamp};
use weave_client::operator::{
    CallSummary, Payload, Payloads, Problem, ProblemKind, RequestSummary, StepState, StepSummary,
    TaskDetails, TaskSummary,
};
use weave_tasks::{Child, StepLog, StepRecord, StoredApproval, log::Head, step_label};

use crate::{
    approvals::Terms,
    backend::{TaskBackend, task_events::read_label},
};

// Together these keep an answer within what a client will read.
const SHOWN_STEPS: usize = 200;
const MAX_SMALL_PAYLOAD_BYTES: usize = 16 << 10;
const MAX_PAYLOAD_BYTES: usize = 1 << 20;
const END: &str = "/end";
const WAITS: [&str; 4] = ["sleep #", "wait for approval #", "call ", "follow "];

impl TaskBackend {
    pub(super) async fn inspect(&self, head: &Head, has_payloads: bool) -> Result<TaskDetails, Error> {
        let StepLog { steps, patches, reruns, .. } = self.engine.steps(head).await?;
        let mut steps = as_written(steps);
        steps.iter_mut().filter(|_| head.state().is_terminal()).for_each(|step| step.next_attempt = None);
        let earlier_steps = steps.len().saturating_sub(SHOWN_STEPS);
        Ok(TaskDetails {
            task: summary(head),
            steps: steps.iter().skip(earlier_steps).map(|step| step_summary(step, has_payloads)).collect(),
            earlier_steps,
            patches,
            reruns,
            approvals: head.open_approvals().filter_map(|open| request_summary(open, has_payloads)).collect(),
            calls: head.open_calls().map(call_summary).collect(),
            payloads: if has_payloads { Some(self.payloads(head).await?) } else { None },
        })
    }

    async fn payloads(&self, head: &Head) -> Result<Payloads, Error> {
        let (origin, task) =
            (self.engine.origin(head.owner(), head.id()).await?, self.engine.task(head).await?);
        let input = self.worker().arguments(head.action(), &origin.message).to_value().into_owned();
        let [input, status, output] =
            [input, task.status.text().into(), task.output()].map(|value| payload(value, MAX_PAYLOAD_BYTES));
        Ok(Payloads { input, status, output })
    }
}

pub(super) fn summary(head: &Head) -> TaskSummary {
    let (span, chain) = read_label(head).map(|(span, _, chain)| (span, chain)).unzip();
    let started = span.as_ref().and_then(|span| span.started.duration_since(UNIX_EPOCH).ok());
    TaskSummary {
        id: head.id().clone(),
        context_id: head.context().clone(),
        state: head.state(),
        capability: head.action().into(),
        version: head.code_version().map(Into::into),
        durable: head.is_durable(),
        owner: super::caller_of(head),
        user: super::user_of(head),
        chain: chain.unwrap_or_default(),
        trace_id: span.map(|span| span.trace_id.to_string()),
        started_at: started
            .and_then(|since| since.as_millis().try_into().ok())
            .map(Timestamp::from_unix_millis),
        status_since: head.list_position().0,
        waits_for: head.waits_for().map(Into::into),
        wakes_at: head.wake_at(),
        ended_in_step: head.state().is_terminal() && head.is_in_step(),
        problem: problem_of(head),
    }
}

pub(super) fn problem_of(head: &Head) -> Option<Problem> {
    let (kind, (reason, since)) = match head.obstacle() {
        Some(hold) if head.is_held() => (ProblemKind::Held, (hold.reason.clone(), hold.since)),
        _ => (ProblemKind::Stuck, head.stuck()?),
    };
    Some(Problem { kind, reason: reason.to_string(), since })
}

/// The step to run again: the one whose error the handler passed on, or else its last step if that failed.
///
/// An earlier failure may have been handled, as by paying in another way, so it is never chosen by guess.
pub(super) fn failed_step(mut log: StepLog) -> Option<String> {
    log.failed_step.or_else(|| log.steps.pop().filter(has_failed).map(|step| step.key))
}

fn has_failed(step: &StepRecord) -> bool {
    let is_error = |result: &RawValue| {
        serde_json::from_str(result.get()).is_ok_and(|it: HashMap<&str, &RawValue>| it.contains_key("Err"))
    };
    step.result.as_deref().is_some_and(|result| is_error(result) || weave_client::is_failed_call(result))
}

/// The steps as the handler's author knows them. A wait is journaled in two parts, and an approval in three.
fn as_written(mut steps: Vec<StepRecord>) -> Vec<StepRecord> {
    let ended = HashSet::<String>::from_iter(
        steps.iter().filter_map(|step| Some(step.key.strip_suffix(END)?.into())),
    );
    steps.retain(|step| !ended.contains(&step.key) && !step.key.starts_with("announce "));
    for step in &mut steps {
        if let Some(key) = step.key.strip_suffix(END) {
            step.key = key.into();
        } else if WAITS.iter().any(|wait| step.key.starts_with(wait)) {
            // A call that is answered at once has no second part.
            step.result.take_if(|result| !result.get().starts_with(r#"{"over""#));
        }
    }
    steps
}

fn step_summary(step: &StepRecord, has_payloads: bool) -> StepSummary {
    let shown = || match &step.result {
        Some(result) => serde_json::from_str(result.get()).ok(),
        None => step.last_error.as_deref().map(Value::from),
    };
    StepSummary {
        name: step_label(&step.key),
        state: match (&step.result, step.next_attempt) {
            (Some(_), _) if has_failed(step) => StepState::Failed,
            (Some(_), _) => StepState::Done,
            (None, Some(_)) => StepState::Retrying,
            (None, None) => StepState::Started,
        },
        failed_attempts: step.failed_attempts,
        next_attempt: step.next_attempt,
        result: has_payloads.then(shown).flatten().map(|value| payload(value, MAX_SMALL_PAYLOAD_BYTES)),
    }
}

fn request_summary(open: StoredApproval, has_payloads: bool) -> Option<RequestSummary> {
    let terms = Terms::deserialize(&*open.request).ok()?;
    Some(RequestSummary {
        id: open.id,
        approvers: terms.approvers.iter().map(ToString::to_string).collect(),
        expires_at: open.expires_at,
        action: has_payloads.then(|| payload(terms.action, MAX_SMALL_PAYLOAD_BYTES)),
    })
}

fn call_summary(call: &Child) -> CallSummary {
    let task_id = call.is_named().then(|| call.task.clone());
    CallSummary { agent: call.agent.clone(), capability: call.action.clone(), task_id }
}

fn payload(value: Value, max_bytes: usize) -> Payload {
    match value.to_string().len() {
        bytes if bytes > max_bytes => Payload::TooLarge(bytes),
        _ => Payload::Value(value),
    }
}
