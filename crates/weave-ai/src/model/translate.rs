//! Our conversation in each provider's format, through `genai`.

use std::{
    collections::HashSet,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures::StreamExt;
use genai::{
    Client, ModelIden, ServiceTarget,
    adapter::AdapterKind,
    chat::{
        self, ChatMessage, ChatOptions, ChatRequest, ChatStreamEvent, ContentPart, JsonSpec, MessageContent,
        StopReason, Tool, ToolChoice, ToolResponse,
    },
    resolver::{AuthData, Endpoint},
};
use serde_json::{Value, json};

use super::{
    Reply, Request, Requested, Sink, Turn,
    conversation::tokens_in,
    cost::Tokens,
    relay::{Passing, relayed},
};
use crate::{AiError, Protocol, provider::ModelName, web::Line};

pub(super) struct Exchange<'a> {
    pub(super) line: &'a Line,
    pub(super) protocol: Protocol,
    pub(super) model: &'a ModelName,
    pub(super) request: &'a Request,
}

impl Exchange<'_> {
    pub(super) async fn whole(&self) -> Result<(Reply, Tokens), AiError> {
        let passing = Passing::Whole(quote_unreadable_arguments);
        let response = relayed(self.line, self.request.max_wire_bytes(), passing, |url| async {
            let options = self.options().with_capture_raw_body(true);
            let asking = client()?.exec_chat(self.target(url), self.chat(), Some(&options));
            asking.await.map_err(|error| self.malformed(error))
        });
        let response = response.await?;
        if let Some(error) = response.captured_raw_body.as_ref().and_then(error_in_success) {
            return Err(self.reported(error));
        }
        let text = response.content.texts().concat();
        let calls = with_distinct_ids(response.content.into_tool_calls());
        Ok(self.reply(text, calls, response.stop_reason, Some(response.usage)))
    }

    pub(super) async fn stream(
        &self,
        sink: &mut Sink<'_>,
        has_streamed: &AtomicBool,
    ) -> Result<(Reply, Tokens), AiError> {
        let reading = |url| async move {
            let options = self.options().with_capture_usage(true);
            let opening = client()?.exec_chat_stream(self.target(url), self.chat(), Some(&options));
            let mut events = opening.await.map_err(|error| self.malformed(error))?.stream;
            let mut text = String::new();
            while let Some(event) = events.next().await {
                match event.map_err(|error| self.malformed(error))? {
                    ChatStreamEvent::Chunk(chunk) if !chunk.content.is_empty() => {
                        text += &chunk.content;
                        if text.len() > self.request.max_reply_bytes() {
                            return Err(self.request.overrun(&self.model.to_string()));
                        }
                        has_streamed.store(true, Relaxed);
                        sink(self.line.mask.text(&chunk.content)).await?;
                    }
                    // The client makes up an end for some providers, but never a reason for it.
                    ChatStreamEvent::End(end)
                        if end.captured_stop_reason.is_some() || self.protocol == Protocol::OpenAi =>
                    {
                        return Ok(self.reply(
                            text,
                            Vec::new(),
                            end.captured_stop_reason,
                            end.captured_usage,
                        ));
                    }
                    _ => {}
                }
            }
            Err(AiError::bad_output(format!("the answer of {} broke off", self.model)))
        };
        relayed(self.line, self.request.max_wire_bytes(), Passing::Streamed, reading).await
    }

    fn target(&self, url: String) -> ServiceTarget {
        let kind = match self.protocol {
            Protocol::OpenAi => AdapterKind::OpenAI,
            Protocol::Anthropic => AdapterKind::Anthropic,
            Protocol::Gemini => AdapterKind::Gemini,
            Protocol::Ollama => AdapterKind::Ollama,
        };
        let model = ModelIden::new(kind, self.model.name.as_str());
        ServiceTarget { endpoint: Endpoint::from_owned(url), auth: AuthData::from_single("relayed"), model }
    }

    /// Anthropic refuses earlier tool calls in a request that defines no tools.
    fn lists_tools(&self) -> bool {
        !self.request.tools.is_empty() && (!self.request.is_closing || self.protocol == Protocol::Anthropic)
    }

    fn chat(&self) -> ChatRequest {
        let Request { system, turns, tools, .. } = self.request;
        let mut chat = ChatRequest::new(turns.iter().map(message).collect());
        chat.system = Some(system.clone()).filter(|system| !system.is_empty());
        let tools = (tools.iter()).map(|it| {
            Tool::new(it.name.as_str()).with_description(&it.description).with_schema(it.schema.clone())
        });
        chat.tools = self.lists_tools().then(|| tools.collect());
        chat
    }

    fn options(&self) -> ChatOptions {
        let Request { format, max_tokens, temperature, is_closing, .. } = self.request;
        let mut options = ChatOptions::default().with_max_tokens(*max_tokens);
        options.temperature = *temperature;
        options.tool_choice = (self.lists_tools() && *is_closing).then_some(ToolChoice::None);
        // Several servers cannot hold a model to a format and let it call tools as well.
        let format = format.clone().filter(|_| *is_closing || !self.lists_tools());
        options.response_format = format.map(|schema| JsonSpec::new("answer", schema).into());
        options
    }

    fn reply(
        &self,
        text: String,
        calls: Vec<Requested>,
        stop: Option<StopReason>,
        usage: Option<chat::Usage>,
    ) -> (Reply, Tokens) {
        let is_truncated = stop.is_some_and(|stop| stop.is_max_tokens());
        let mask = &self.line.mask;
        let calls = calls.into_iter().map(|call| Requested {
            name: mask.text(&call.name),
            arguments: mask.value(call.arguments),
            ..call
        });
        let reply = Reply {
            model: self.model.to_string(),
            text: mask.text(&text),
            calls: calls.collect(),
            is_truncated,
        };
        let (usage, counted) = (usage.unwrap_or_default(), |tokens: Option<i32>| u64::try_from(tokens?).ok());
        let tokens = (
            counted(usage.prompt_tokens).unwrap_or_else(|| self.request.estimated_tokens()),
            counted(usage.completion_tokens).unwrap_or_else(|| tokens_in(reply.size())),
        );
        (reply, tokens)
    }

    /// The client's own text quotes the prompt and the answer, so it is not passed on.
    fn malformed(&self, error: genai::Error) -> AiError {
        match error {
            genai::Error::ChatResponse { body, .. } => self.reported(&body),
            _ => AiError::bad_output(format!("the answer of {} is not in its provider's format", self.model)),
        }
    }

    fn reported(&self, error: &Value) -> AiError {
        let stated =
            [error, &error["message"], &error["error"]["message"]].into_iter().find_map(Value::as_str);
        let ours = AiError::bad_output(format!("{} reported an error in place of an answer", self.model));
        self.line.quoting(ours, stated.unwrap_or_default())
    }
}

/// Some compatible servers report an error with HTTP 200, as OpenAI does a model's refusal.
fn error_in_success(body: &Value) -> Option<&Value> {
    let of_minimax = &body["base_resp"];
    let of_minimax =
        (of_minimax["status_code"].as_i64().unwrap_or(0) != 0).then(|| &of_minimax["status_msg"]);
    let others = [&body["error"], &body["choices"][0]["message"]["refusal"]];
    of_minimax.or(others.into_iter().find(|error| !error.is_null() && **error != ""))
}

/// It only ever dials a relay, each of which serves one request.
fn client() -> Result<&'static Client, AiError> {
    static CLIENT: OnceLock<Option<Client>> = OnceLock::new();
    let client = CLIENT.get_or_init(|| {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        Client::builder().with_reqwest(http.build().ok()?).build().ok()
    });
    client.as_ref().ok_or_else(|| AiError::invalid("the provider client cannot be set up"))
}

fn message(turn: &Turn) -> ChatMessage {
    let text_part = |text: &str| (!text.is_empty()).then(|| ContentPart::from_text(text));
    match turn {
        Turn::User(text, images) => {
            let images =
                images.iter().map(|it| ContentPart::from_binary_base64(&it.media_type, &*it.base64, None));
            ChatMessage::user(MessageContent::from_parts(
                text_part(text).into_iter().chain(images).collect::<Vec<_>>(),
            ))
        }
        Turn::Model(text, calls) => {
            let calls = calls.iter().map(|call| {
                ContentPart::ToolCall(chat::ToolCall {
                    call_id: call.id.clone(),
                    fn_name: call.name.clone(),
                    // Providers refuse a history whose arguments are no object.
                    fn_arguments: if call.arguments.is_object() { call.arguments.clone() } else { json!({}) },
                    thought_signatures: call.signatures.clone(),
                })
            });
            let parts: Vec<_> = text_part(text).into_iter().chain(calls).collect();
            ChatMessage::assistant(MessageContent::from_parts(parts))
        }
        Turn::Results(results) => {
            let results =
                results.iter().map(|it| ToolResponse::new(&it.id, &it.content).with_fn_name(&it.name));
            ChatMessage::tool(MessageContent::from_tool_responses(results.collect()))
        }
    }
}

/// A result finds its call by the ID, which some servers leave empty or repeat.
fn with_distinct_ids(calls: Vec<chat::ToolCall>) -> Vec<Requested> {
    let mut seen = HashSet::from([String::new()]);
    let distinct = |call: chat::ToolCall| Requested {
        id: match seen.insert(call.call_id.clone()) {
            true => call.call_id,
            false => format!("call_{}", uuid::Uuid::new_v4().simple()),
        },
        name: call.fn_name,
        arguments: call.fn_arguments,
        signatures: call.thought_signatures,
    };
    calls.into_iter().map(distinct).collect()
}

/// In OpenAI's format arguments are JSON inside a string. If that does not parse, the client gives up the whole
/// answer. Quoted, it fails the tool's schema instead, and the model can try again.
fn quote_unreadable_arguments(body: Bytes) -> Bytes {
    let Ok(mut answer) = serde_json::from_slice::<Value>(&body) else { return body };
    let Some(Value::Array(calls)) = answer.pointer_mut("/choices/0/message/tool_calls") else { return body };
    for arguments in calls.iter_mut().filter_map(|call| call.pointer_mut("/function/arguments")) {
        match arguments.as_str() {
            Some("") => *arguments = "{}".into(),
            Some(text) if serde_json::from_str::<Value>(text).is_ok() => {}
            _ if arguments.is_object() => {}
            _ => *arguments = arguments.to_string().into(),
        }
    }
    answer.to_string().into()
}
