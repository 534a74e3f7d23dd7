//! MCP's JSON-RPC messages and constants, for the client and the server. What is only carried stays as it came.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// The revision with no handshake and no session.
pub(crate) const STATELESS_VERSION: &str = "2026-07-28";
/// The revisions that begin with `initialize`, newest first.
pub(crate) const SESSION_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub(crate) const VERSION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
pub(crate) const METHOD_HEADER: HeaderName = HeaderName::from_static("mcp-method");
pub(crate) const NAME_HEADER: HeaderName = HeaderName::from_static("mcp-name");

pub(crate) const PARSE_ERROR: i64 = -32700;
pub(crate) const INVALID_REQUEST: i64 = -32600;
pub(crate) const METHOD_NOT_FOUND: i64 = -32601;
pub(crate) const INVALID_PARAMS: i64 = -32602;
pub(crate) const INTERNAL_ERROR: i64 = -32603;
pub(crate) const HEADER_MISMATCH: i64 = -32020;
pub(crate) const UNSUPPORTED_VERSION: i64 = -32022;

const ENCODED: (&str, &str) = ("=?base64?", "?=");

/// A request has a method and an ID, a notification only a method, and a response no method.
#[derive(Debug, Deserialize)]
pub(crate) struct Message<'a> {
    #[serde(borrow)]
    jsonrpc: Cow<'a, str>,
    /// `None` also for `null`.
    #[serde(borrow)]
    pub(crate) id: Option<&'a RawValue>,
    pub(crate) method: Option<String>,
    #[serde(borrow)]
    pub(crate) params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(crate) result: Option<&'a RawValue>,
    pub(crate) error: Option<RpcError>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RpcError {
    pub(crate) code: i64,
    pub(crate) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) data: Option<Value>,
}

/// The parameters of `notifications/progress`, but for the token.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) progress: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) total: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
}

impl<'a> Message<'a> {
    /// Refuses a batch, a repeated member, and an ID that is neither a string nor a number.
    pub(crate) fn parse(json: &'a [u8]) -> Result<Self, RpcError> {
        let invalid = || RpcError::new(INVALID_REQUEST, "this is not one JSON-RPC 2.0 message");
        // Serde would read a list as the members in their order.
        if json.trim_ascii_start().starts_with(b"[") {
            return Err(invalid());
        }
        let message: Self = serde_json::from_slice(json).map_err(|error| match error.is_data() {
            true => invalid(),
            false => RpcError::new(PARSE_ERROR, "this is not JSON"),
        })?;
        let is_id = |id: &RawValue| id.get().starts_with(|c| matches!(c, '"' | '-' | '0'..='9'));
        match message.jsonrpc == "2.0" && message.id.is_none_or(is_id) {
            true => Ok(message),
            false => Err(invalid()),
        }
    }
}

impl RpcError {
    pub(crate) fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }
}

pub(crate) fn request(id: &(impl Serialize + ?Sized), method: &str, params: &impl Serialize) -> Vec<u8> {
    Writer::new().member("id", id).member("method", method).member("params", params).end()
}

pub(crate) fn notification(method: &str, params: &impl Serialize) -> Vec<u8> {
    Writer::new().member("method", method).member("params", params).end()
}

pub(crate) fn response(id: &RawValue, result: &(impl Serialize + ?Sized)) -> Vec<u8> {
    Writer::new().member("id", id).member("result", result).end()
}

pub(crate) fn error_response(id: Option<&RawValue>, error: &RpcError) -> Vec<u8> {
    Writer::new().member("id", &id).member("error", error).end()
}

/// `text` as the value of `Mcp-Name` or `Mcp-Param-*`.
pub(crate) fn encode_header(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with(ENCODED.0) && text.ends_with(ENCODED.1));
    let value = match is_plain {
        true => HeaderValue::from_str(text),
        false => format!("{}{}{}", ENCODED.0, BASE64_STANDARD.encode(text), ENCODED.1).try_into(),
    };
    value.unwrap_or(HeaderValue::from_static(""))
}

/// The reverse of [`encode_header`].
pub(crate) fn decode_header(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    match text.strip_prefix(ENCODED.0).and_then(|rest| rest.strip_suffix(ENCODED.1)) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => Some(text.into()),
    }
}

/// Writes a message on one line, as standard I/O and server-sent events need it.
struct Writer(Vec<u8>);

impl Writer {
    fn new() -> Self {
        let mut json = Vec::with_capacity(512);
        json.extend_from_slice(br#"{"jsonrpc":"2.0""#);
        Self(json)
    }

    fn member(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        for piece in [",\"", name, "\":"] {
            self.0.extend_from_slice(piece.as_bytes());
        }
        let start = self.0.len();
        if serde_json::to_writer(&mut self.0, value).is_err() {
            self.0.truncate(start);
            self.0.extend_from_slice(b"null");
        }
        self
    }

    fn end(mut self) -> Vec<u8> {
        // A raw value may be spread over lines. In JSON a line can end only where a space could be.
        self.0.iter_mut().for_each(|byte| *byte = if matches!(*byte, b'\n' | b'\r') { b' ' } else { *byte });
        self.0.push(b'}');
        self.0
    }
}
