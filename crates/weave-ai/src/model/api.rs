//! What differs between providers' APIs and is not left to the provider client.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Protocol, schema};

/// Starts the ID that a call gets when it came with none, or with another call's.
const OWN_ID_PREFIX: &str = "weave_";
/// Beside its text, what a message of chat completions may take back. Strict servers refuse other members.
const CHAT_MEMBERS: [&str; 6] =
    ["content", "tool_calls", "reasoning_content", "reasoning", "reasoning_details", "extra_content"];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Api {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

/// A tool call that a model asks for. None of it is checked yet.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Requested {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) arguments: Value,
}

impl Api {
    pub(super) fn first_choice(protocol: Protocol, model: &str, has_tools: bool) -> Self {
        match protocol {
            Protocol::OpenAi if needs_responses(model, has_tools) => Self::Responses,
            Protocol::OpenAi => Self::Chat,
            Protocol::Anthropic => Self::Anthropic,
            Protocol::Gemini => Self::Gemini,
            Protocol::Ollama => Self::Ollama,
        }
    }

    /// The member of a request that lists the turns.
    pub(super) fn turns_member(self) -> &'static str {
        match self {
            Self::Responses => "input",
            Self::Gemini => "contents",
            Self::Chat | Self::Anthropic | Self::Ollama => "messages",
        }
    }

    pub(super) fn tool_schema(self, schema: &Value) -> Value {
        match self {
            // Gemini refuses most recursion, and Ollama drops references.
            Self::Gemini | Self::Ollama => schema::inlined(schema).0,
            Self::Chat | Self::Responses | Self::Anthropic => schema.clone(),
        }
    }

    /// Has the request ask for as much of the answer's schema as the provider takes.
    pub(super) fn set_format(self, body: &mut Value, whole: &Value) {
        let of_openai = || match schema::strict(whole) {
            Some(strict) => json!({"name": "answer", "strict": true, "schema": strict}),
            None => json!({"name": "answer", "strict": false, "schema": schema::loose(whole)}),
        };
        match self {
            Self::Chat => {
                body["response_format"] = json!({"type": "json_schema", "json_schema": of_openai()})
            }
            Self::Responses => {
                body["text"]["format"] = of_openai();
                body["text"]["format"]["type"] = "json_schema".into();
            }
            Self::Anthropic => {
                if let Some(strict) = schema::strict(whole) {
                    body["output_config"]["format"] = json!({"type": "json_schema", "schema": strict});
                }
            }
            Self::Gemini => {
                body["generationConfig"]["responseMimeType"] = "application/json".into();
                body["generationConfig"]["responseJsonSchema"] = schema::loose(whole);
            }
            Self::Ollama => body["format"] = schema::loose(whole),
        }
    }

    /// Reads an answer's tool calls, and leaves each in a form that the provider takes back.
    pub(super) fn mend_calls(self, answer: &mut Value) -> Vec<Requested> {
        let (list, id_member, arguments_member) = match self {
            Self::Chat => ("/choices/0/message/tool_calls", "id", "arguments"),
            Self::Responses => ("/output", "call_id", "arguments"),
            Self::Anthropic => ("/content", "id", "input"),
            Self::Gemini => ("/candidates/0/content/parts", "id", "args"),
            Self::Ollama => ("/message/tool_calls", "id", "arguments"),
        };
        let items = answer.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        let calls = items.filter_map(|item| match self {
            Self::Gemini => item.get_mut("functionCall")?.as_object_mut(),
            Self::Responses if item["type"] != "function_call" => None,
            Self::Anthropic if item["type"] != "tool_use" => None,
            _ => item.as_object_mut(),
        });
        let mut ids = HashSet::from([String::new()]);
        let mend = |call: &mut Map<String, Value>| {
            let given = call.get(id_member).and_then(Value::as_str).filter(|id| ids.insert((*id).into()));
            let id =
                given.map_or_else(|| format!("{OWN_ID_PREFIX}{}", uuid::Uuid::new_v4().simple()), Into::into);
            match self.sent_id(&id) {
                "" => call.remove(id_member),
                id => call.insert(id_member.into(), id.into()),
            };
            if self == Self::Chat {
                call.insert("type".into(), "function".into());
            }
            let function = match self {
                Self::Chat | Self::Ollama => call.get_mut("function")?.as_object_mut()?,
                Self::Responses | Self::Anthropic | Self::Gemini => call,
            };
            let given = function.get(arguments_member).cloned().unwrap_or_default();
            let arguments = read_arguments(given.clone());
            let mended = match self {
                Self::Chat | Self::Responses => match given.as_str().map(serde_json::from_str) {
                    Some(Ok(Value::Object(_))) => given,
                    _ => as_object(&arguments).to_string().into(),
                },
                Self::Anthropic | Self::Gemini | Self::Ollama => as_object(&arguments),
            };
            if self != Self::Gemini || function.contains_key(arguments_member) {
                function.insert(arguments_member.into(), mended);
            }
            Some(Requested { id, name: function.get("name")?.as_str()?.into(), arguments })
        };
        calls.filter_map(mend).collect()
    }

    /// Gemini matches results to calls by their order when it gave no IDs, and then takes none.
    pub(super) fn sent_id(self, id: &str) -> &str {
        if self == Self::Gemini && id.starts_with(OWN_ID_PREFIX) { "" } else { id }
    }

    /// The model's turn in an answer, as entries for the list of turns in a later request.
    pub(super) fn turn_of(self, answer: &Value) -> Vec<Value> {
        let listed = |list: &Value, is_taken: fn(&Value) -> bool| -> Vec<Value> {
            list.as_array().into_iter().flatten().filter(|item| is_taken(item)).cloned().collect()
        };
        let message = |given: &Value, is_taken: fn(&str) -> bool| {
            let mut message = json!({"role": "assistant", "content": ""});
            let members = given.as_object().into_iter().flatten();
            for (name, value) in members.filter(|(name, value)| is_taken(name) && !value.is_null()) {
                message[name] = value.clone();
            }
            vec![message]
        };
        match self {
            Self::Chat => message(&answer["choices"][0]["message"], |name| CHAT_MEMBERS.contains(&name)),
            Self::Ollama => message(&answer["message"], |name| name != "role"),
            // Nothing is stored at the provider, so it cannot look up reasoning by its ID.
            Self::Responses => listed(&answer["output"], |item| {
                item["type"] != "reasoning"
                    || item["encrypted_content"].is_string()
                    || item["content"][0].is_object()
            }),
            Self::Anthropic => {
                vec![
                    json!({"role": "assistant", "content": listed(&answer["content"], |block| block["text"] != "")}),
                ]
            }
            Self::Gemini => {
                vec![json!({"role": "model", "parts": answer["candidates"][0]["content"]["parts"]})]
            }
        }
    }
}

/// Arguments come as a value, as JSON in a string, or not at all. Text that is no JSON stays, and fails the schema.
pub(crate) fn read_arguments(given: Value) -> Value {
    let read = match given.as_str().map(str::trim) {
        Some("") => Value::Null,
        Some(text) => serde_json::from_str(text).unwrap_or(given),
        None => given,
    };
    if read.is_null() { json!({}) } else { read }
}

/// Providers refuse a history whose arguments are no object.
pub(super) fn as_object(arguments: &Value) -> Value {
    if arguments.is_object() { arguments.clone() } else { json!({}) }
}

/// Some of OpenAI's models are only on the Responses API. From GPT-5.4 on, all need it to reason and call tools.
fn needs_responses(model: &str, has_tools: bool) -> bool {
    let mut words = model.split('-');
    let family = words.next().unwrap_or_default();
    let mut numbers =
        words.clone().next().unwrap_or_default().split('.').map(|it| it.parse::<u8>().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    // Azure writes 3.5 as 35.
    let is_newer = family == "gpt" && version >= (5, 4) && version.0 != 35;
    let is_only_there = words.any(|word| matches!(word, "pro" | "codex" | "research"));
    (has_tools && is_newer) || (is_only_there && matches!(family, "gpt" | "o1" | "o3" | "o4"))
}
