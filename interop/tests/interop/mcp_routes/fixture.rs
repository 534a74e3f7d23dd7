//! An MCP server with the tools that the conformance suite calls, and an agent that hands out its tasks' tokens.

use std::time::Duration;

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};
use tokio::sync::mpsc;

const TOOLS: &[&str] = &[
    "confirm_delete",
    "erase",
    "failing_job",
    "greet",
    "protocol_error_job",
    "slow_compute",
    "test_audio_content",
    "test_embedded_resource",
    "test_error_handling",
    "test_image_content",
    "test_logging_tool",
    "test_multiple_content_types",
    "test_simple_text",
    "test_streaming_elicitation",
    "test_tool_with_progress",
];

/// It speaks 2025-11-25, so what a client of 2026-07-28 gets is all the sidecar's own work.
pub(super) fn tool_server(_: &str) -> Router {
    Router::new().route("/", post(answer))
}

async fn answer(Json(request): Json<Value>) -> Response {
    let (id, params) = (&request["id"], &request["params"]);
    let reply = |result| json!({"jsonrpc": "2.0", "id": id, "result": result});
    let failure = |code, message| {
        Json(json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}))
    };
    let result = match (request["method"].as_str().unwrap(), params["name"].as_str().unwrap_or_default()) {
        _ if id.is_null() => return StatusCode::ACCEPTED.into_response(),
        ("initialize", _) => {
            let about = json!({"name": "fixture", "version": "1"});
            json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about})
        }
        ("tools/list", _) => listing(),
        ("tools/call", "test_tool_with_progress") => {
            let token = &params["_meta"]["progressToken"];
            let notes = [0, 50, 100].into_iter().filter(|_| !token.is_null()).map(|done| {
                let params = json!({"progressToken": token, "progress": done, "total": 100, "message": format!("{done}%")});
                json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
            });
            let events =
                notes.chain([reply(json!({"content": [text("done")]}))]).map(|it| format!("data: {it}\n\n"));
            return ([("content-type", "text/event-stream")], events.collect::<String>()).into_response();
        }
        ("tools/call", "protocol_error_job") => {
            work(1).await;
            return failure(-32603, "the job broke").into_response();
        }
        ("tools/call", tool) => call(tool, &params["arguments"]).await,
        _ => return failure(-32601, "no such method").into_response(),
    };
    Json(reply(result)).into_response()
}

fn listing() -> Value {
    let rich = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}},
        "properties": {"address": {"$ref": "#/$defs/address"}, "contactMethod": {"enum": ["phone", "email"]}},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": false,
    });
    let tools = TOOLS
        .iter()
        .map(|name| (*name, json!({"type": "object"})))
        .chain([("json_schema_2020_12_tool", rich)]);
    let tools =
        tools.map(|(name, schema)| json!({"name": name, "description": "For tests", "inputSchema": schema}));
    json!({"tools": tools.collect::<Vec<_>>()})
}

async fn call(tool: &str, arguments: &Value) -> Value {
    let image = json!({"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="});
    let resource = json!({"type": "resource", "resource": {"uri": "test://page", "mimeType": "text/plain", "text": "A page"}});
    match tool {
        "slow_compute" => work(arguments["seconds"].as_u64().unwrap_or_default()).await,
        "failing_job" => work(1).await,
        _ => {}
    }
    let content = match tool {
        "greet" => json!([text(&format!("Hello, {}!", arguments["name"].as_str().unwrap_or_default()))]),
        "test_image_content" => json!([image]),
        "test_audio_content" => json!([{"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}]),
        "test_embedded_resource" => json!([resource]),
        "test_multiple_content_types" => json!([text("Three kinds"), image, resource]),
        _ => json!([text("done")]),
    };
    json!({"content": content, "isError": matches!(tool, "failing_job" | "test_error_handling")})
}

/// The suite expects a task for a call of one second, and Weave makes one only of a longer call.
async fn work(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(if seconds == 0 { 0 } else { seconds + 2 })).await;
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Its tasks never end.
pub(super) fn upstream(url: &str, tokens: mpsc::UnboundedSender<String>) -> Router {
    let interface = json!({"url": format!("{url}/"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
    let skill = json!({"id": "work", "name": "work", "description": "Works", "tags": []});
    let card = json!({"name": "upstream", "capabilities": {}, "supportedInterfaces": [interface], "skills": [skill]});
    let answer = async move |headers: HeaderMap, Json(request): Json<Value>| {
        let task = |id: &Value| json!({"id": id, "contextId": id, "status": {"state": "TASK_STATE_WORKING"}});
        let result = match request["params"].get("message") {
            Some(message) => {
                tokens.send(headers["x-weave-token"].to_str().unwrap().to_owned()).unwrap();
                json!({"task": task(&message["messageId"])})
            }
            None => task(&request["params"]["id"]),
        };
        Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
    };
    Router::new().route("/.well-known/agent-card.json", get(Json(card))).route("/", post(answer))
}
