//! A tool's result: masked, as one value for a model, or as the parts of an artifact.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use weave_agent::a2a::{Content, Part};

use crate::{AiError, mask::Mask};

#[derive(Deserialize)]
struct CallToolResult {
    content: Option<Vec<Value>>,
    #[serde(rename = "structuredContent")]
    data: Option<Value>,
}

/// Any result, with no secret in its text or in the files that it holds. `None` if it is nested too deeply to tell.
pub(super) fn masked(result: &RawValue, mask: &Mask) -> Option<Box<RawValue>> {
    let json = result.get();
    if mask.is_empty()
        || !(mask.may_be_in_json(json) || json.contains("\"blob\"") || json.contains("\"data\""))
    {
        return Some(result.to_owned());
    }
    let parsed: Value = serde_json::from_str(json).ok()?;
    let mut clean = mask.value(parsed.clone());
    for block in clean.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten() {
        let pointer = if block["resource"].is_object() { "/resource/blob" } else { "/data" };
        if let Some(encoded) = block.pointer_mut(pointer)
            && let Some(text) = decoded_text(encoded)
        {
            *encoded = BASE64_STANDARD.encode(mask.text(&text)).into();
        }
    }
    // Writing it anew would round a number that is too long for a float.
    if clean == parsed && mask.text(json) == json {
        Some(result.to_owned())
    } else {
        to_raw_value(&clean).ok()
    }
}

/// Text alone is a string, and structured content alone is itself. Anything else keeps MCP's own members.
pub(super) fn value_of(result: &RawValue) -> Result<Value, AiError> {
    let (blocks, data) = read(result)?;
    let content = || Value::from_iter(blocks.iter().cloned().map(readable));
    Ok(match (data, all_text(&blocks)) {
        (None, Some(text)) => text.into(),
        (None, None) => json!({"content": content()}),
        (Some(data), _) if blocks.is_empty() => data,
        (Some(data), _) => json!({"content": content(), "structuredContent": data}),
    })
}

/// Structured content comes first, so that it is the task's output.
pub(super) fn parts_of(result: &RawValue) -> Result<Vec<Part>, AiError> {
    let (blocks, data) = read(result)?;
    let rest = match all_text(&blocks).filter(|_| !blocks.is_empty()) {
        Some(text) => vec![text.into()],
        None => blocks.into_iter().map(|block| part_of(&block).unwrap_or_else(|| block.into())).collect(),
    };
    Ok(data.map(Part::from).into_iter().chain(rest).collect())
}

fn read(result: &RawValue) -> Result<(Vec<Value>, Option<Value>), AiError> {
    let CallToolResult { content, data } = serde_json::from_str(result.get())
        .map_err(|_| AiError::bad_output("the tool's result is not valid MCP"))?;
    let mut blocks = content.unwrap_or_default();
    if let Some(data) = &data {
        blocks.retain(|block| text_of(block).is_none_or(|text| !repeats(text, data)));
    }
    Ok((blocks, data))
}

fn text_of(block: &Value) -> Option<&str> {
    block["text"].as_str().filter(|_| block["type"] == "text")
}

fn all_text(blocks: &[Value]) -> Option<String> {
    Some(blocks.iter().map(text_of).collect::<Option<Vec<_>>>()?.join("\n"))
}

/// Servers repeat their data as text for older clients. The Python SDK puts what is no object under `result`.
fn repeats(text: &str, data: &Value) -> bool {
    let (parsed, inner) = (text.parse::<Value>().ok(), data.get("result"));
    let items = inner.and_then(Value::as_array).into_iter().flatten();
    [data].into_iter().chain(inner).chain(items).any(|it| it == text || Some(it) == parsed.as_ref())
}

/// A tool's result is text to the model, so bytes are either decoded or said to be missing.
fn readable(mut block: Value) -> Value {
    let holder = if block["resource"].is_object() { &mut block["resource"] } else { &mut block };
    let Some(members) = holder.as_object_mut() else { return block };
    members.remove("_meta");
    if let Some(encoded) = members.remove("blob").or_else(|| members.remove("data")) {
        match decoded_text(&encoded) {
            Some(text) => members.insert("text".into(), text.into()),
            None => members.insert("omitted".into(), "its bytes are not text, and cannot be shown".into()),
        };
    }
    block
}

/// `None` for a block that A2A has no kind of part for.
fn part_of(block: &Value) -> Option<Part> {
    let resource = &block["resource"];
    let (content, name, holder) = match block["type"].as_str()? {
        "text" => return text_of(block).map(Part::from),
        "image" | "audio" => (Content::Raw(decoded(&block["data"])?.into()), &block["name"], block),
        "resource_link" => (Content::Url(block["uri"].as_str()?.into()), &block["name"], block),
        "resource" => match resource["text"].as_str() {
            Some(text) => (Content::Text(text.into()), &resource["uri"], resource),
            None => (Content::Raw(decoded(&resource["blob"])?.into()), &resource["uri"], resource),
        },
        _ => return None,
    };
    let [name, media_type] = [name, &holder["mimeType"]].map(|text| text.as_str().unwrap_or_default());
    Some(Part::new(content).with_file(name, media_type))
}

fn decoded(encoded: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(encoded.as_str()?).ok()
}

fn decoded_text(encoded: &Value) -> Option<String> {
    String::from_utf8(decoded(encoded)?).ok()
}
