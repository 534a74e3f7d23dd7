//! The parameters that we write, and what we read of results.

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value};

#[derive(Serialize)]
pub(super) struct Params<'a, P> {
    #[serde(flatten)]
    pub(super) own: &'a P,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    pub(super) meta: Option<Meta>,
}

#[derive(Serialize)]
pub(super) struct Meta {
    #[serde(rename = "progressToken", skip_serializing_if = "Option::is_none")]
    pub(super) progress_token: Option<u64>,
    #[serde(flatten)]
    pub(super) introduction: Option<Introduction>,
}

/// What takes the place of the handshake in each request of 2026-07-28.
#[derive(Serialize)]
pub(super) struct Introduction {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    pub(super) version: &'static str,
    #[serde(rename = "io.modelcontextprotocol/clientInfo")]
    pub(super) client: Client,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    pub(super) capabilities: NoCapabilities,
}

#[derive(Serialize)]
pub(super) struct Client {
    pub(super) name: &'static str,
    pub(super) version: &'static str,
}

#[derive(Serialize)]
pub(super) struct NoCapabilities {}

pub(super) const CLIENT: Client = Client { name: "weave", version: env!("CARGO_PKG_VERSION") };

#[derive(Serialize)]
pub(super) struct Call<'a> {
    pub(super) name: &'a str,
    pub(super) arguments: &'a Value,
    #[serde(rename = "requestState", skip_serializing_if = "Option::is_none")]
    pub(super) request_state: Option<String>,
}

/// What we read of a call's result.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outline {
    pub(super) is_error: Option<bool>,
    pub(super) result_type: Option<String>,
    pub(super) input_requests: Option<IgnoredAny>,
    pub(super) request_state: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Page {
    pub(super) tools: Vec<Map<String, Value>>,
    pub(super) next_cursor: Option<String>,
}
