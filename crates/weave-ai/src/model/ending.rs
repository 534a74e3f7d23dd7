//! How an answer ended, read from the provider's own JSON. The provider client drops most of this.

use serde_json::Value;

use super::tokens::Counted;
use crate::{AiError, Incomplete, fault::Fault, web::Line};

/// Where providers state the reason, in a body or in an event of a stream.
const REASONS: [&str; 7] = [
    "/choices/0/finish_reason",
    "/stop_reason",
    "/delta/stop_reason",
    "/candidates/0/finishReason",
    "/done_reason",
    "/incomplete_details/reason",
    "/status",
];
const TO_CALL: [&str; 4] = ["tool_calls", "tool_call", "tool_use", "function_call"];
const REFUSALS: [&str; 2] = ["/choices/0/message/refusal", "/choices/0/delta/refusal"];

#[derive(Default)]
pub(crate) struct Ending {
    /// Whether the provider said that the answer is over, for whatever reason.
    pub(crate) is_stated: bool,
    /// The first sign that the answer is not whole, with the provider's words.
    pub(super) incomplete: Option<(Incomplete, String)>,
    /// Whether the provider said that the model stopped to call a tool.
    pub(super) announces_calls: bool,
    pub(crate) fault: Option<AiError>,
    pub(crate) tokens: Counted,
}

impl Ending {
    /// Takes a whole answer, or each event of a stream in turn.
    pub(crate) fn note(&mut self, event: &Value, line: &Line) {
        if let Some(fault) = Fault::of(event) {
            let unknown =
                AiError::bad_output(format!("`{}` reported an error in place of an answer", line.name));
            self.fault.get_or_insert(line.reported(&fault, unknown));
        }
        let answer = match event["type"].as_str() {
            Some("response.completed" | "response.incomplete" | "response.failed") => &event["response"],
            Some("response.refusal.done") => {
                return self.falls_short(Incomplete::Refused, text(&event["refusal"]));
            }
            Some(other) if other.starts_with("response.") => return,
            _ => event,
        };
        let at = |place: &&str| answer.pointer(place).and_then(Value::as_str).filter(|it| !it.is_empty());
        let parts =
            answer["output"].as_array().into_iter().flatten().filter_map(|item| item["content"].as_array());
        let refusal = parts.flatten().find_map(|part| part["refusal"].as_str());
        if let Some(words) = refusal.or_else(|| REFUSALS.iter().find_map(at)) {
            self.falls_short(Incomplete::Refused, words);
        }
        let blocked = at(&"/promptFeedback/blockReason");
        if let Some(why) = blocked.or((answer["output_sensitive"] == true).then_some("output_sensitive")) {
            self.is_stated = true;
            self.falls_short(Incomplete::Filtered, why);
        }
        // Only the Responses API means this by `status`.
        let mut places = REASONS.iter().filter(|place| **place != "/status" || answer["output"].is_array());
        let reason = places.find_map(at);
        if let Some((why, reason)) = reason.and_then(|reason| Some((shortfall(reason)?, reason))) {
            self.falls_short(why, reason);
        }
        self.announces_calls |= reason.is_some_and(|reason| TO_CALL.contains(&&*reason.to_ascii_lowercase()));
        let mut parts =
            answer.pointer("/candidates/0/content/parts").and_then(Value::as_array).into_iter().flatten();
        if parts.any(|part| part["inlineData"].is_object() || part["fileData"].is_object()) {
            self.falls_short(Incomplete::BrokenOff, "it holds media, and this call gives only text");
        }
        self.is_stated |= reason.is_some() || answer["done"] == true || event["type"] == "response.completed";
        self.tokens.note(answer);
    }

    pub(super) fn falls_short(&mut self, why: Incomplete, words: &str) {
        self.incomplete.get_or_insert_with(|| (why, words.into()));
    }
}

/// Only a reason that is known to mean a natural end counts as one.
fn shortfall(reason: &str) -> Option<Incomplete> {
    Some(match reason.to_ascii_lowercase().as_str() {
        "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "end" | "complete" | "completed" => {
            return None;
        }
        other if TO_CALL.contains(&other) => return None,
        "length" | "model_length" | "max_tokens" | "max_output_tokens" | "model_context_window_exceeded" => {
            Incomplete::MaxTokens
        }
        "content_filter"
        | "content_filtered"
        | "guardrail_intervened"
        | "sensitive"
        | "safety"
        | "recitation"
        | "blocklist"
        | "prohibited_content"
        | "spii"
        | "model_armor"
        | "image_safety"
        | "image_recitation"
        | "image_prohibited_content" => Incomplete::Filtered,
        "refusal" => Incomplete::Refused,
        _ => Incomplete::BrokenOff,
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
