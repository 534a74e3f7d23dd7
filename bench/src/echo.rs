//! One echo on each binding, with its reply checked.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use prost::Message as _;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::connection::Connection;

pub(crate) const JSON: &str = "application/json";
const ROLE_USER: i32 = 1;
const COMPLETED: i32 = 3;

#[derive(Clone, Copy)]
pub(crate) enum Binding {
    JsonRpc,
    Rest,
    Grpc,
}

/// What each echo starts with, and which skill it names on a JSON binding.
#[derive(Clone)]
pub(crate) struct Words {
    pub(crate) text: Arc<str>,
    pub(crate) skill: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Echo {
    Served,
    /// Refused with a status that says to come back, and when.
    Shed,
}

/// The members that are read of each message, under their protobuf numbers.
#[derive(Clone, PartialEq, prost::Message)]
struct SendMessage {
    #[prost(message, tag = "2")]
    message: Option<Message>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Message {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int32, tag = "4")]
    role: i32,
    #[prost(message, repeated, tag = "5")]
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Envelope {
    result: Reply,
}

#[derive(Clone, PartialEq, Deserialize, prost::Message)]
struct Reply {
    #[prost(message, required, tag = "1")]
    task: Task,
}

#[derive(Clone, PartialEq, Deserialize, prost::Message)]
struct Task {
    #[prost(message, required, tag = "3")]
    status: Status,
    #[prost(message, repeated, tag = "4")]
    artifacts: Vec<Artifact>,
}

#[derive(Clone, PartialEq, Deserialize, prost::Message)]
struct Status {
    #[prost(int32, tag = "1")]
    #[serde(deserialize_with = "state")]
    state: i32,
}

#[derive(Clone, PartialEq, Deserialize, prost::Message)]
struct Artifact {
    #[prost(message, repeated, tag = "4")]
    parts: Vec<Part>,
}

#[derive(Clone, PartialEq, Deserialize, prost::Message)]
struct Part {
    #[prost(string, tag = "1")]
    text: String,
}

/// The body of a JSON-RPC request.
pub(crate) fn rpc(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
}

/// The parameters that start `skill`.
pub(crate) fn start(skill: &str, part: Value) -> Value {
    let id = fastrand::u64(..).to_string();
    json!({"message": {"messageId": id, "role": "ROLE_USER", "parts": [part], "metadata": {"skillId": skill}}})
}

/// About `bytes` of JSON, as a table's rows.
pub(crate) fn rows(bytes: usize) -> Value {
    let row = |number: usize| json!({"id": 100_000 + number, "name": format!("n{number:06}"), "price": 12.5});
    (0..bytes / (row(0).to_string().len() + 1)).map(row).collect()
}

/// A request for one chunk of `count`, with a `payload` that the capability does not read.
pub(crate) fn count_with(payload: Value, delay_ms: u64) -> Value {
    start("count", json!({"data": {"to": 1, "delay_ms": delay_ms, "payload": payload}}))
}

impl Default for Words {
    fn default() -> Self {
        Self { text: "hello".into(), skill: None }
    }
}

impl Binding {
    /// Each has a text of its own, so that no reply can pass for another's.
    pub(crate) async fn echo(self, connection: &mut Connection) -> Result<Echo> {
        self.echo_of(&Words::default(), connection).await
    }

    pub(crate) async fn echo_of(self, words: &Words, connection: &mut Connection) -> Result<Echo> {
        let id = format!("{:032x}", fastrand::u128(..));
        let text = format!("{} {id}", words.text);
        let (path, media_type, body) = self.request(id, &text, words.skill);
        let (head, body) = connection.post(path, media_type, body).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        let is_busy = matches!(head.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        if is_busy && head.headers.contains_key("retry-after") {
            return Ok(Echo::Shed);
        }
        let wrong = || format!("a wrong echo: {} {}", head.status, String::from_utf8_lossy(&body));
        let Task { status, artifacts } = self.read(&body).with_context(wrong)?.task;
        ensure!(status.state == COMPLETED && artifacts == [Artifact { parts: vec![Part { text }] }], wrong());
        Ok(Echo::Served)
    }

    fn request(self, id: String, text: &str, skill: Option<&str>) -> (&'static str, &'static str, Bytes) {
        let skill = skill.map(|skill| format!(r#","metadata":{{"skillId":"{skill}"}}"#)).unwrap_or_default();
        let params = format!(
            r#"{{"message":{{"messageId":"{id}","role":"ROLE_USER","parts":[{{"text":"{text}"}}]{skill}}}}}"#
        );
        match self {
            Self::JsonRpc => (
                "/",
                JSON,
                format!(r#"{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{params}}}"#).into(),
            ),
            Self::Rest => ("/message:send", JSON, params.into()),
            Self::Grpc => {
                let message = Message { id, role: ROLE_USER, parts: vec![Part { text: text.into() }] };
                let send = SendMessage { message: Some(message) }.encode_to_vec();
                let frame = [&[0][..], &(send.len() as u32).to_be_bytes(), &send].concat();
                ("/lf.a2a.v1.A2AService/SendMessage", "application/grpc", frame.into())
            }
        }
    }

    fn read(self, body: &[u8]) -> Result<Reply> {
        Ok(match self {
            Self::JsonRpc => serde_json::from_slice::<Envelope>(body)?.result,
            Self::Rest => serde_json::from_slice(body)?,
            Self::Grpc => Reply::decode(body.get(5..).context("no frame")?)?,
        })
    }
}

fn state<'de, D: serde::Deserializer<'de>>(name: D) -> Result<i32, D::Error> {
    Ok(if <&str>::deserialize(name)? == "TASK_STATE_COMPLETED" { COMPLETED } else { 0 })
}
