//! A tool's result as one value for the model.

use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};

/// Text alone is a string, and structured content alone is itself. Anything else keeps MCP's own members.
pub(super) fn value_of(result: CallToolResult) -> Value {
    let (mut blocks, data) = (result.content, result.structured_content);
    if let Some(data) = &data {
        blocks.retain(|block| block.as_text().is_none_or(|block| !repeats(&block.text, data)));
    }
    let texts: Option<Vec<_>> = blocks.iter().map(|block| Some(block.as_text()?.text.as_str())).collect();
    let content = || Value::from_iter(blocks.iter().map(readable));
    match (data, texts) {
        (None, Some(texts)) => texts.join("\n").into(),
        (None, None) => json!({"content": content()}),
        (Some(data), _) if blocks.is_empty() => data,
        (Some(data), _) => json!({"content": content(), "structuredContent": data}),
    }
}

/// Servers repeat their data as text for older clients. The Python SDK puts what is no object under `result`.
fn repeats(text: &str, data: &Value) -> bool {
    let (parsed, inner) = (text.parse::<Value>().ok(), data.get("result"));
    let items = inner.and_then(Value::as_array).into_iter().flatten();
    [data].into_iter().chain(inner).chain(items).any(|it| it == text || Some(it) == parsed.as_ref())
}

/// A tool's result is text to the model, so bytes are either decoded or said to be missing.
fn readable(block: &ContentBlock) -> Value {
    let mut block = json!(block);
    let holder = if block["resource"].is_object() { &mut block["resource"] } else { &mut block };
    let Some(members) = holder.as_object_mut() else { return block };
    members.remove("_meta");
    if let Some(Value::String(encoded)) = members.remove("blob").or_else(|| members.remove("data")) {
        let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        match text {
            Some(text) => members.insert("text".into(), text.into()),
            None => members.insert("omitted".into(), "its bytes are not text, and cannot be shown".into()),
        };
    }
    block
}
