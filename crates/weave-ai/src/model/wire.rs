//! One request and its answer as JSON: what is set after the provider client has written, and read before it reads.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use serde_json::{Value, json};
use url::Url;

use super::{
    api::{Api, Requested},
    ending::Ending,
    form::Form,
};
use crate::{Incomplete, web::Line};

pub(super) struct Wire {
    pub(super) line: Line,
    pub(super) form: Form,
    /// As policy judged it.
    pub(super) model: String,
    pub(super) is_streamed: bool,
    pub(super) format: Option<Value>,
    /// The text of each placeholder among the turns, and the model's own turn that replaces it.
    pub(super) originals: Vec<(String, Vec<Value>)>,
    pub(super) received: Mutex<Received>,
}

#[derive(Default)]
pub(super) struct Received {
    pub(super) ending: Ending,
    pub(super) calls: Vec<Requested>,
    /// Kept only with calls.
    pub(super) turn: Vec<Value>,
}

impl Wire {
    /// The client rewrites some names, so it has no say in the address or in the model.
    pub(super) fn url(&self) -> Url {
        let (mut url, model) = (self.line.base_url.clone(), &self.model);
        let path = match self.form.api {
            Api::Chat => "chat/completions".into(),
            Api::Responses => "responses".into(),
            Api::Anthropic => "messages".into(),
            Api::Gemini if self.is_streamed => {
                url.set_query(Some("alt=sse"));
                format!("models/{model}:streamGenerateContent")
            }
            Api::Gemini => format!("models/{model}:generateContent"),
            Api::Ollama => "api/chat".into(),
        };
        url.set_path(&format!("{}{path}", url.path()));
        url
    }

    /// `body` is the client's, an object.
    pub(super) fn request(&self, mut body: Value) -> Value {
        if self.form.api != Api::Gemini {
            body["model"] = self.model.as_str().into();
        }
        if self.form.api == Api::Responses && body["tools"].is_array() {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(schema) = &self.format {
            self.form.api.set_format(&mut body, schema);
        }
        let restored = |turn: Value| {
            let texts = [&turn["content"], &turn["content"][0]["text"], &turn["parts"][0]["text"]];
            let original = self.originals.iter().find(|(mark, _)| texts.iter().any(|text| *text == mark));
            original.map_or_else(|| vec![turn], |(_, original)| original.clone())
        };
        if let Value::Array(turns) = &mut body[self.form.api.turns_member()] {
            *turns = turns.drain(..).flat_map(restored).collect();
        }
        self.form.adjust(&mut body);
        body
    }

    /// Gives the body that the client is to read.
    pub(super) fn answer(&self, body: Bytes) -> Bytes {
        let Ok(mut answer @ Value::Object(_)) = serde_json::from_slice(&body) else { return body };
        let mut received = self.received();
        received.ending.note(&answer, &self.line);
        if answer["done"] == false && !self.is_streamed {
            received.ending.falls_short(Incomplete::BrokenOff, "");
        }
        received.calls = self.form.api.mend_calls(&mut answer);
        if !received.calls.is_empty() {
            received.turn = self.form.api.turn_of(&answer);
        }
        if self.form.api == Api::Responses {
            // The client insists on these, and we use none of them.
            ["id", "model", "status"].into_iter().for_each(|name| answer[name] = "".into());
        }
        answer.to_string().into()
    }

    pub(super) fn event(&self, data: &str) {
        match serde_json::from_str(data) {
            Ok(event) => self.received().ending.note(&event, &self.line),
            Err(_) if matches!(data.trim(), "" | "[DONE]") => {}
            // The client skips some events that it cannot read, and their text with them.
            Err(_) => self
                .received()
                .ending
                .falls_short(Incomplete::BrokenOff, "an event is not in its provider's format"),
        }
    }

    pub(super) fn received(&self) -> MutexGuard<'_, Received> {
        self.received.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
