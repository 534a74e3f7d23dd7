//! Tasks as text for an operator.

use weave::{
    a2a::Timestamp,
    agent::operator::{Payload, Problem, ProblemKind, StepState, StepSummary, TaskDetails, TaskSummary},
};

use crate::{escape, failure::Failure, output::Output};

const ENDED_IN_STEP: &str = "a step had started, and may have had its effect";

/// A task on one line: its ID, state, age, capability and owner, and why it does not run.
pub(super) fn row(task: &TaskSummary) -> String {
    let TaskSummary { id, state, capability, owner, .. } = task;
    let owner = task.user.as_ref().map_or_else(|| owner.clone(), |user| format!("{owner} for {user}"));
    let waits = task.waits_for.as_ref().map(|what| format!("waits for {what}"));
    let why = task
        .problem
        .as_ref()
        .map(problem)
        .or(waits)
        .or(task.ended_in_step.then(|| ENDED_IN_STEP.into()))
        .unwrap_or_default();
    let age = task.started_at.map_or_else(|| "-".into(), age);
    escape::inline(format!("{id}  {state:14}  {age:>4}  {capability}  {owner}  {why}").trim_end())
}

pub(super) fn details(details: &TaskDetails, out: &mut Output) -> Result<(), Failure> {
    let task = &details.task;
    let mut fields = vec![
        ("task", task.id.to_string()),
        ("state", format!("{} since {}", task.state, task.status_since)),
        ("capability", task.capability.clone()),
    ];
    fields.extend(task.version.clone().map(|version| ("version", version)));
    fields.push(("owner", task.owner.clone()));
    fields.extend(task.user.as_ref().map(|user| ("person", user.to_string())));
    fields.extend(task.chain.iter().map(|id| ("for", id.to_string())));
    fields.push(("context", task.context_id.to_string()));
    fields.extend(task.trace_id.clone().map(|trace| ("trace", trace)));
    fields.extend(task.started_at.map(|at| ("started", format!("{at}, {} ago", age(at)))));
    fields.extend(task.waits_for.clone().map(|what| ("waits for", what)));
    fields.extend(task.wakes_at.map(|at| ("wakes", at.to_string())));
    fields.extend(task.problem.as_ref().map(|it| ("problem", problem(it))));
    fields.extend(task.ended_in_step.then(|| ("problem", ENDED_IN_STEP.into())));
    fields.extend(details.patches.iter().map(|patch| ("patch", patch.clone())));
    fields.extend((details.reruns > 0).then(|| ("reruns", details.reruns.to_string())));
    for request in &details.approvals {
        let approvers = request.approvers.join(" or ");
        fields.push(("approval", format!("{} from {approvers}, until {}", request.id, request.expires_at)));
        fields.extend(request.action.as_ref().map(|action| ("  action", payload(action))));
    }
    for call in &details.calls {
        let task = call.task_id.as_ref().map_or("no answer yet", |task| task.as_str());
        fields.push(("call", format!("{} at {}: {task}", call.capability, call.agent)));
    }
    fields.extend(
        (details.earlier_steps > 0).then(|| ("steps", format!("{} earlier ones", details.earlier_steps))),
    );
    for one in &details.steps {
        fields.push(("step", step(one)));
        fields.extend(one.result.as_ref().map(|result| ("  result", payload(result))));
    }
    if let Some(all) = &details.payloads {
        fields.extend(
            [("input", &all.input), ("status", &all.status), ("output", &all.output)]
                .map(|(name, it)| (name, payload(it))),
        );
    }
    fields.into_iter().try_for_each(|(label, value)| out.field(label, value))?;
    out.json(details)
}

fn problem(Problem { kind, reason, since }: &Problem) -> String {
    format!("{} for {}: {reason}", if *kind == ProblemKind::Held { "held" } else { "stuck" }, age(*since))
}

fn step(step: &StepSummary) -> String {
    let state = match step.state {
        StepState::Started => "started",
        StepState::Retrying => "retrying",
        StepState::Done => "done",
        StepState::Failed => "failed",
    };
    let retries = (step.failed_attempts > 0).then(|| format!(", retries: {}", step.failed_attempts));
    let next = step.next_attempt.map(|at| format!(", the next at {at}"));
    format!("{state:8} {}{}{}", step.name, retries.unwrap_or_default(), next.unwrap_or_default())
}

fn payload(payload: &Payload) -> String {
    match payload {
        Payload::Value(value) => value.to_string(),
        Payload::TooLarge(bytes) => format!("[{bytes} bytes, too many to show]"),
    }
}

fn age(since: Timestamp) -> String {
    match (Timestamp::now().unix_millis() - since.unix_millis()).max(0) / 1000 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
