//! How a search shows a record: a line that says what happened, and a field for each particular.

use std::collections::BTreeMap;

use serde_json::{Value, value::RawValue};
use weave::authz::AuditEntry;

use crate::{escape, failure::Failure, output::Output, person};

/// The members of `details` that the first line or a field of its own shows, and a checkpoint's long signature.
const LEFT_OUT: [&str; 10] = [
    "action",
    "approver",
    "caller_id",
    "capability",
    "decision",
    "duration",
    "jws",
    "origin",
    "outcome",
    "task_id",
];

pub(super) fn show(entry: &AuditEntry, is_intact: bool, out: &mut Output) -> Result<(), Failure> {
    let (time, caller) =
        (entry.timestamp(), entry.caller().map(|caller| format!("by {}", person::shown(caller))));
    let words = [
        Some(&*time),
        (!is_intact).then_some("(EDITED)"),
        Some(entry.event_type()),
        entry.outcomes().next(),
        entry.operation().filter(|operation| Some(*operation) != entry.action()),
        entry.action(),
        caller.as_deref(),
    ];
    out.line(escape::inline(&Vec::from_iter(words.into_iter().flatten()).join(" ")))?;

    let mut field = |label: &str, value: Option<&str>| {
        out.field(&format!("  {}", escape::inline(label)), value.unwrap_or_default())
    };
    let user_id = entry.user().map(|user| user.id().as_str());
    let origin = entry.origin().filter(|origin| ![entry.caller(), user_id].contains(&Some(*origin)));
    field("person", entry.user().map(person::described).as_deref())?;
    field("for", origin.map(person::shown).as_deref())?;
    field("task", entry.task_id())?;
    field("run", entry.trace_id())?;
    field("decision", entry.decision_id())?;
    field("reason", entry.reason())?;
    for (key, value) in entry.details().as_object().into_iter().flatten() {
        match value {
            _ if LEFT_OUT.contains(&key.as_str()) => {}
            Value::Null => {}
            Value::String(text) if key == "person" && Some(text.as_str()) == user_id => {}
            Value::String(text) => field(key, Some(&person::shown(text)))?,
            other => field(key, Some(&other.to_string()))?,
        }
    }
    field("arguments", entry.arguments().map(RawValue::get))?;
    // These stay JSON, so that the text "1" is not taken for the number.
    let payload = entry.payload().map(RawValue::get);
    match payload.map(serde_json::from_str::<BTreeMap<String, &RawValue>>) {
        Some(Ok(members)) => (members.iter().filter(|(_, value)| value.get() != "null"))
            .try_for_each(|(key, value)| field(key, Some(value.get()))),
        _ if entry.is_erased() && is_intact => field("payload", Some("erased")),
        _ => field("payload", payload),
    }
}
