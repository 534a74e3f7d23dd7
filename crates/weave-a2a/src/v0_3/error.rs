//! Errors in the terms of a 0.3 caller.

use crate::{Error, ErrorKind};

/// The two codes that 1.0 added become "invalid request". The details keep the exact reason.
pub(crate) fn code(kind: ErrorKind) -> i64 {
    match kind {
        ErrorKind::ExtensionSupportRequired | ErrorKind::VersionNotSupported => ErrorKind::InvalidRequest,
        known => known,
    }
    .jsonrpc_code()
}

/// Names the field of a handler's error as it is in the parameters of `method`.
pub(crate) fn in_callers_terms(method: &str, error: Error) -> Error {
    let Some(field) = error.field() else { return error };
    if field == "message.role" {
        return Error::invalid_field(field, "must be user");
    }
    let in_webhook = match field.strip_prefix("configuration.taskPushNotificationConfig.").unwrap_or(field) {
        "authentication.scheme" => Some("authentication.schemes"),
        member @ ("url" | "id" | "token" | "authentication" | "authentication.credentials") => Some(member),
        _ => None,
    };
    let config_verb = method.strip_prefix("tasks/pushNotificationConfig/");
    let renamed = match (method.starts_with("message/"), config_verb, in_webhook, field) {
        (true, _, Some(member), _) => format!("configuration.pushNotificationConfig.{member}"),
        (true, _, _, "historyLength") => "configuration.historyLength".into(),
        (true, ..) => field.replace("taskPushNotificationConfig", "pushNotificationConfig"),
        (_, Some("set"), Some(member), _) => format!("pushNotificationConfig.{member}"),
        (_, Some("get" | "list" | "delete"), _, "taskId") => "id".into(),
        (_, Some("get" | "delete"), _, "id") => "pushNotificationConfigId".into(),
        _ => return error,
    };
    error.with_field_renamed(renamed)
}
