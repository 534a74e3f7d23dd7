//! How a request is put. A model's name does not tell all that its server takes, but a refusal does.

use serde_json::Value;

use super::api::Api;
use crate::AiError;

/// A refusal can change each member once.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub(super) api: Api,
    may_change_api: bool,
    pub(super) has_format: bool,
    pub(super) has_originals: bool,
    /// OpenAI's reasoning models take the limit under another name, and the client knows only some of them.
    renames_max_tokens: bool,
    /// With tools, DeepSeek wants reasoning in every earlier turn, also in one that it did not write.
    fills_reasoning: bool,
}

impl Form {
    pub(super) fn new(api: Api, has_format: bool, has_originals: bool) -> Self {
        Self {
            api,
            may_change_api: true,
            has_format,
            has_originals,
            renames_max_tokens: false,
            fills_reasoning: false,
        }
    }

    /// The form to try next, if the server objects to something that can be put another way or left out.
    pub(super) fn after(self, refusal: &AiError) -> Option<Self> {
        let status = refusal.status().filter(|status| matches!(status, 400 | 404 | 405 | 422))?;
        let words = refusal.detail().unwrap_or_default().to_ascii_lowercase();
        let names = |things: &[&str]| things.iter().any(|thing| words.contains(thing));
        let other_api = match self.api {
            Api::Chat if names(&["/responses", "responses api"]) => Some(Api::Responses),
            Api::Responses if matches!(status, 404 | 405) => Some(Api::Chat),
            _ => None,
        };
        match other_api {
            Some(api) if self.may_change_api => Some(Self { api, may_change_api: false, ..self }),
            _ if !self.renames_max_tokens && names(&["use 'max_completion_tokens'"]) => {
                Some(Self { renames_max_tokens: true, ..self })
            }
            _ if !self.fills_reasoning && self.api == Api::Chat && names(&["reasoning_content"]) => {
                Some(Self { fills_reasoning: true, ..self })
            }
            // Anthropic binds thinking to the tools that were listed, and a lazy schema changes those.
            _ if self.has_originals && names(&["signature", "encrypted", "bound to a different"]) => {
                Some(Self { has_originals: false, ..self })
            }
            _ if self.has_format && names(&["schema", "format", "grammar"]) => {
                Some(Self { has_format: false, ..self })
            }
            _ => None,
        }
    }

    /// Makes the changes that the provider client has no option for.
    pub(super) fn adjust(self, body: &mut Value) {
        let Some(members) = body.as_object_mut() else { return };
        if self.renames_max_tokens
            && let Some(limit) = members.remove("max_tokens")
        {
            members.insert("max_completion_tokens".into(), limit);
        }
        let turns =
            members.get_mut("messages").filter(|_| self.fills_reasoning).and_then(Value::as_array_mut);
        for turn in turns.into_iter().flatten() {
            if turn["role"] == "assistant" && turn["reasoning_content"].is_null() {
                turn["reasoning_content"] = "".into();
            }
        }
    }
}
