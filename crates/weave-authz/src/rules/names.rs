//! The names of operations and actions, as people write them.

pub(super) const SEND: &str = "SendMessage";
pub(super) const STREAMED_SEND: &str = "SendStreamingMessage";
/// Marks an operation that a program adds, whose spelling cannot be checked.
const CUSTOM: &str = "custom:";

/// The operations whose action may be a capability, a model, a tool or an audience, each with its names in older dialects.
const WITH_ACTION: [(&str, &[&str]); 17] = [
    (SEND, &["message/send", "tasks/send"]),
    (STREAMED_SEND, &["message/stream"]),
    ("GetTask", &["tasks/get"]),
    ("ListTasks", &["tasks/list"]),
    ("CancelTask", &["tasks/cancel"]),
    ("SubscribeToTask", &["tasks/resubscribe", "tasks/sendSubscribe", "tasks/subscribe"]),
    ("CreateTaskPushNotificationConfig", &["tasks/pushNotificationConfig/set"]),
    ("GetTaskPushNotificationConfig", &["tasks/pushNotificationConfig/get"]),
    ("ListTaskPushNotificationConfigs", &["tasks/pushNotificationConfig/list"]),
    ("DeleteTaskPushNotificationConfig", &["tasks/pushNotificationConfig/delete"]),
    ("ListApprovals", &[]),
    ("DecideApproval", &[]),
    ("CallModel", &[]),
    ("ListTools", &["tools/list"]),
    ("CallTool", &["tools/call"]),
    ("DiscoverAgents", &[]),
    ("ExchangeToken", &[]),
];

/// The operations that are their own action.
const WITHOUT_ACTION: [(&str, &[&str]); 20] = [
    ("GetExtendedAgentCard", &["agent/getAuthenticatedExtendedCard"]),
    ("GetHealth", &[]),
    ("GetLogs", &[]),
    ("ListAllTasks", &[]),
    ("InspectTask", &[]),
    ("ReadTaskPayloads", &[]),
    ("CancelAnyTask", &[]),
    ("RerunTask", &[]),
    ("EraseTasks", &[]),
    ("RegisterAgent", &[]),
    ("Heartbeat", &[]),
    ("LeaveHub", &[]),
    ("WatchStanding", &[]),
    ("SetStanding", &[]),
    ("ReportRecords", &[]),
    ("ListEdges", &[]),
    ("ListRuns", &[]),
    ("GetRun", &[]),
    ("ListDecisions", &[]),
    ("WatchHub", &[]),
];

/// Each spelling, with the name that policy sees.
fn spellings() -> impl Iterator<Item = (&'static str, &'static str)> {
    let operations = WITH_ACTION.into_iter().chain(WITHOUT_ACTION);
    operations.flat_map(|(name, older)| older.iter().copied().chain([name]).map(move |older| (older, name)))
}

/// The name that policy sees for `written`. With `may_be_custom`, one that is like none of ours needs no mark.
pub(super) fn operation(written: &str, may_be_custom: bool) -> Result<String, String> {
    if let Some(custom) = written.strip_prefix(CUSTOM) {
        return Ok(custom.trim().to_owned());
    }
    if let Some((_, name)) = spellings().find(|(spelling, _)| letters(spelling) == letters(written)) {
        return Ok(name.to_owned());
    }
    if letters(written) == "getagentcard" {
        return if may_be_custom {
            Ok(written.to_owned())
        } else {
            Err("policy is not asked about the public card, which every verified peer may read".to_owned())
        };
    }
    let as_custom = format!("for one that your program adds, write \"{CUSTOM}{written}\"");
    match similar_operation(written) {
        Some(name) => Err(format!("{written:?} is no operation; the nearest is `{name}`; {as_custom}")),
        None if may_be_custom => Ok(written.to_owned()),
        None => Err(format!(
            "{written:?} is no operation, such as SendMessage or CancelTask; a capability goes under `actions`; \
             {as_custom}"
        )),
    }
}

/// The operation that `written` is, or is a slip for.
pub(super) fn similar_operation(written: &str) -> Option<&'static str> {
    let written = letters(written);
    let similar = spellings().filter(|(spelling, _)| is_similar(&letters(spelling), &written));
    let nearest = similar.min_by_key(|(spelling, _)| strsim::osa_distance(&letters(spelling), &written));
    nearest.map(|(_, name)| name)
}

/// The operation that a denied action stands for. As an action, a send's own name is a message that names no skill.
pub(super) fn operation_as_action(action: &str) -> Option<&'static str> {
    let named =
        spellings().find(|(spelling, _)| *spelling == action && ![SEND, STREAMED_SEND].contains(&action));
    named.map(|(_, name)| name)
}

pub(super) fn is_own_action(operation: &str) -> bool {
    WITHOUT_ACTION.iter().any(|(name, _)| *name == operation)
}

/// Whether two names differ at most in case, and in `-` for `_`.
pub(super) fn is_same_action(one: &str, other: &str) -> bool {
    let folded = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    one.bytes().map(folded).eq(other.bytes().map(folded))
}

/// Whether two names differ at most in case, and in having `-` or `_`.
#[cfg(feature = "rego")]
pub(super) fn has_same_letters(one: &str, other: &str) -> bool {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    plain(one) == plain(other)
}

/// Whether a name has the letters of an operation, in the singular or the plural.
#[cfg(feature = "rego")]
pub(super) fn is_operation(written: &str) -> bool {
    let singular = |name| str::strip_suffix(name, ['s', 'S']).unwrap_or(name);
    spellings().any(|(_, name)| has_same_letters(singular(name), singular(written)))
}

/// Whether one could be a slip for the other. Short words such as `get` and `set` are too alike to tell.
pub(super) fn is_similar(one: &str, other: &str) -> bool {
    let slips = match one.len().max(other.len()) {
        0..4 => 0,
        4..9 => 1,
        _ => 2,
    };
    strsim::osa_distance(&one.to_ascii_lowercase(), &other.to_ascii_lowercase()) <= slips
}

fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase()).collect()
}
