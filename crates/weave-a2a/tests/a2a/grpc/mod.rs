//! The gRPC binding, with client and server joined in memory.
#![cfg(feature = "grpc")]

mod errors;
mod round_trip;
mod streams;

use bytes::Bytes;
use futures::stream;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use parking_lot::Mutex;
use serde_json::{Value, json};
use weave_a2a::*;

use crate::fixtures::{Scripted, Step, accepting, answer, body, chunked, endless, full, json_answer, server};

const TENANT: &str = "blue";

struct Loopback {
    server: Server<()>,
    /// The next answer breaks off after this many bytes.
    cut: Mutex<Option<usize>>,
}

#[async_trait]
impl HttpClient for Loopback {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Step {
        if request.uri() == CARD_PATH {
            return json_answer(200, &grpc_card(true).to_string());
        }
        let response = self.server.respond((), request.map(Full::new)).await;
        let Some(cut) = self.cut.lock().take() else { return Ok(response) };
        let (head, whole) = response.into_parts();
        let start = whole.collect().await.unwrap().to_bytes().slice(..cut);
        Ok(http::Response::from_parts(head, body(stream::iter([Ok(start), Err("reset".into())]))))
    }
}

fn client_of(server: Server<()>) -> Client {
    Client::new(Remote::new(Loopback { server, cut: Mutex::default() }, RemoteSettings::default()))
}

fn grpc_card(resumable: bool) -> Value {
    let mut card = crate::fixtures::card(resumable);
    card["supportedInterfaces"] = json!([{"url": "agent.test:50051", "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": TENANT}]);
    card
}

fn event(sequence: u64, state: TaskState) -> Event {
    let mut status = TaskStatus::default();
    status.state = state;
    Event::new(Some(sequence), Update::StatusUpdate(StatusUpdate::new("t".into(), "c".into(), status)))
}

fn head(method: &str) -> http::request::Builder {
    http::Request::post(format!("/lf.a2a.v1.A2AService/{method}"))
        .header("content-type", "application/grpc")
        .header("a2a-version", "1.0")
}

/// A protobuf field that holds a string or a message.
fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(contents.len(), &mut bytes).unwrap();
    [&bytes, contents].concat()
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The bytes one at a time, then the trailers.
fn grpc_answer(bytes: &[u8], trailers: &[(&str, &str)]) -> Step {
    let trailers = trailers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let data = bytes.iter().map(|byte| Frame::data(Bytes::from(vec![*byte])));
    let frames: Vec<_> = data.chain([Frame::trailers(trailers.collect())]).map(Ok::<_, BoxError>).collect();
    answer(200, "application/grpc", Body::new(StreamBody::new(stream::iter(frames))))
}
