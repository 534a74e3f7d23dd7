//! How rulings, findings and recorded decisions are shown.

use std::{env, path::Path};

use serde_json::{Value, json};
use weave::authz::{Demand, Finding, FindingRole, Judgment, Outcome, RecordedDecision};

use crate::{escape, failure::Failure, output::Output};

const MAX_FINDINGS_SHOWN: usize = 10;
const MAX_CHARACTERS_SHOWN: usize = 160;

pub(super) fn outcome(judgment: &Judgment) -> &'static str {
    match judgment.outcome() {
        _ if judgment.is_allowed() => "allowed",
        Outcome::Undefined => "undefined",
        Outcome::Failed => "failed",
        Outcome::Unavailable => "unavailable",
        _ => "denied",
    }
}

pub(super) fn recorded_outcome(recorded: &RecordedDecision) -> &str {
    if recorded.is_allowed() { "allowed" } else { recorded.outcome() }
}

pub(super) fn ruling_json(judgment: &Judgment) -> Value {
    json!({
        "allowed": judgment.is_allowed(),
        "outcome": outcome(judgment),
        "reason": judgment.reason(),
        "detail": judgment.detail(),
        "demands": judgment.demands(),
    })
}

/// Who called what, on one line.
pub(super) fn call(recorded: &RecordedDecision) -> String {
    let input = recorded.input();
    let direction = json!(input.direction());
    let (caller, callee) = (input.caller(), input.callee());
    let direction = direction.as_str().unwrap_or_default();
    let person = input.user().map(|user| format!(" for {user}")).unwrap_or_default();
    clipped(input.action())
        + &format!(" by {caller}{person} at {callee} ({}, {direction})", clipped(input.operation()))
}

pub(super) fn grounds(judgment: &Judgment, out: &mut Output) -> Result<(), Failure> {
    if let Some(detail) = judgment.detail() {
        out.line(format_args!("  caused by: {}", escape::inline(detail)))?;
    }
    for demand in judgment.demands() {
        out.line(format_args!("  needs approval by {}", demand_in_full(demand)))?;
    }
    findings(judgment.findings(), 1, out)
}

/// Words to follow an outcome, as in `allowed` and ` once approved by 2 of group:corp/finance`.
pub(super) fn once_approved(demands: &[Demand]) -> String {
    if demands.is_empty() { String::new() } else { format!(" once approved by {}", approvers(demands)) }
}

pub(super) fn approvers(demands: &[Demand]) -> String {
    escape::inline(&Vec::from_iter(demands.iter().map(Demand::to_string)).join(" and by "))
}

pub(super) fn demand_in_full(demand: &Demand) -> String {
    let expiry = demand.expires_in().map(|expiry| format!(", expiring after {} s", expiry.as_secs()));
    let title = demand.title().map(|title| format!(": {title}"));
    escape::inline(&format!("{demand}{}{}", expiry.unwrap_or_default(), title.unwrap_or_default()))
}

pub(super) fn findings(all: &[Finding], depth: usize, out: &mut Output) -> Result<(), Failure> {
    let indent = "  ".repeat(depth);
    for finding in all.iter().take(MAX_FINDINGS_SHOWN) {
        let role = match finding.role() {
            FindingRole::Decided => "decided by",
            FindingRole::Held => "holds at",
            FindingRole::Demanded => "demanded at",
            FindingRole::Unmet => "not met at",
            FindingRole::Failed => "failed at",
            _ => "cannot tell at",
        };
        let place = finding.place().map(|(file, line)| format!("{}:{line}: ", escape::inline(&nearby(file))));
        out.line(format_args!("{indent}{role} {}{}", place.unwrap_or_default(), clipped(finding.text())))?;
        for (path, value) in finding.inputs() {
            let value = value.map_or_else(|| "missing".to_owned(), Value::to_string);
            out.line(format_args!("{indent}  {} is {}", clipped(path), clipped(&value)))?;
        }
        findings(finding.causes(), depth + 1, out)?;
    }
    match all.len().saturating_sub(MAX_FINDINGS_SHOWN) {
        0 => Ok(()),
        more => out.line(format_args!("{indent}and {more} more, which --json lists")),
    }
}

fn nearby(file: &str) -> String {
    let below = env::current_dir().ok().and_then(|here| Path::new(file).strip_prefix(here).ok());
    below.map_or_else(|| file.to_owned(), |path| path.display().to_string())
}

fn clipped(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS_SHOWN) {
        Some((end, _)) => escape::inline(&text[..end]) + "...",
        None => escape::inline(text),
    }
}
