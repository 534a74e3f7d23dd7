//! Our conversation as a request of `genai`, the provider client.

use genai::{
    ModelIden, ServiceTarget,
    adapter::AdapterKind,
    chat::{
        ChatMessage, ChatOptions, ChatRequest, ContentPart, MessageContent, Tool, ToolCall, ToolChoice,
        ToolResponse,
    },
    resolver::{AuthData, Endpoint},
};
use serde_json::Value;

use super::{
    Request, Requested, ToolResult, ToolSpec, Turn,
    api::{Api, as_object},
};

pub(super) struct Translation {
    pub(super) chat: ChatRequest,
    pub(super) options: ChatOptions,
    /// The client rewrites a schema in ways that providers refuse, or without end, so it is not given this one.
    pub(super) format: Option<Value>,
    /// The client cannot carry every provider's reasoning, so it gets a placeholder for each of these turns.
    pub(super) originals: Vec<(String, Vec<Value>)>,
}

/// With a `model`, the turns that it made on this API go back as they came.
pub(super) fn translate(request: &Request, api: Api, model: Option<&str>) -> Translation {
    let (mut messages, mut originals) = (Vec::new(), Vec::new());
    for turn in &request.turns {
        match turn {
            Turn::User(text, images) => {
                let images = images
                    .iter()
                    .map(|it| ContentPart::from_binary_base64(&it.media_type, &*it.base64, None));
                messages.push(ChatMessage::user(content(text, images)));
            }
            Turn::Model(_, calls, Some(original))
                if original.api == api && Some(&*original.model) == model =>
            {
                let mark = uuid::Uuid::new_v4().to_string();
                // The client gives a result for Gemini its ID only if it has seen the call.
                let calls = if api == Api::Gemini { &calls[..] } else { &[] };
                messages.push(model_message(api, &mark, calls));
                originals.push((mark, original.turn.clone()));
            }
            Turn::Model(text, calls, _) => messages.push(model_message(api, text, calls)),
            Turn::Results(results) => {
                // For Ollama the client keeps only the last result of a message.
                let together = if api == Api::Ollama { 1 } else { usize::MAX };
                messages.extend(results.chunks(together).map(|results| results_message(api, results)));
            }
        }
    }
    // Anthropic refuses earlier tool calls in a request that defines no tools.
    let lists_tools = !request.tools.is_empty() && (!request.is_closing || api == Api::Anthropic);
    let mut chat = ChatRequest::new(messages);
    chat.system = Some(request.system.clone()).filter(|system| !system.is_empty());
    chat.tools = lists_tools.then(|| request.tools.iter().map(|spec| tool(api, spec)).collect());
    let mut options = ChatOptions::default().with_max_tokens(request.max_tokens).with_capture_usage(true);
    options.temperature = request.temperature;
    options.tool_choice = (lists_tools && request.is_closing).then_some(ToolChoice::None);
    // Several servers cannot hold a model to a format and let it call tools as well.
    let format = request.format.clone().filter(|_| request.is_closing || !lists_tools);
    Translation { chat, options, format, originals }
}

pub(super) fn target(api: Api, model: &str, url: String) -> ServiceTarget {
    let kind = match api {
        Api::Chat => AdapterKind::OpenAI,
        Api::Responses => AdapterKind::OpenAIResp,
        Api::Anthropic => AdapterKind::Anthropic,
        Api::Gemini => AdapterKind::Gemini,
        Api::Ollama => AdapterKind::Ollama,
    };
    // Without the dash, the client would read a last word such as `max` as a reasoning effort.
    let model = ModelIden::new(kind, format!("{model}-"));
    ServiceTarget { endpoint: Endpoint::from_owned(url), auth: AuthData::from_single("relayed"), model }
}

fn tool(api: Api, spec: &ToolSpec) -> Tool {
    let tool = Tool::new(spec.name.as_str())
        .with_description(&spec.description)
        .with_schema(api.tool_schema(&spec.schema));
    // There a tool is strict by default, which makes every member required.
    if api == Api::Responses { tool.with_strict(false) } else { tool }
}

fn model_message(api: Api, text: &str, calls: &[Requested]) -> ChatMessage {
    let calls = calls.iter().map(|call| {
        ContentPart::ToolCall(ToolCall {
            call_id: api.sent_id(&call.id).into(),
            fn_name: call.name.clone(),
            fn_arguments: as_object(&call.arguments),
            thought_signatures: None,
        })
    });
    ChatMessage::assistant(content(text, calls))
}

fn results_message(api: Api, results: &[ToolResult]) -> ChatMessage {
    let results =
        results.iter().map(|it| ToolResponse::new(api.sent_id(&it.id), &it.content).with_fn_name(&it.name));
    ChatMessage::tool(MessageContent::from_tool_responses(results.collect()))
}

fn content(text: &str, more: impl Iterator<Item = ContentPart>) -> MessageContent {
    let text = (!text.is_empty()).then(|| ContentPart::from_text(text));
    MessageContent::from_parts(text.into_iter().chain(more).collect::<Vec<_>>())
}
