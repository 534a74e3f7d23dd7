//! A peer's answers in each binding, as our client reads them.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, Full};
use serde_json::json;
use weave_a2a::{
    AgentInterface, Body, CARD_PATH, Client, Error, ErrorKind, HttpClient, Message, Remote, RemoteSettings,
    Repeat, Reply, async_trait,
};

use crate::{RUNTIME, first_line};

struct Peer {
    interface: AgentInterface,
    status: u16,
    body: Bytes,
}

#[async_trait]
impl HttpClient for Peer {
    async fn send(
        &self,
        request: http::Request<Bytes>,
        repeat: Repeat,
    ) -> Result<http::Response<Body>, Error> {
        let accepts = |kind| request.headers().get("accept").is_some_and(|accept| accept == kind);
        let (status, media_type, body) = match &*self.interface.protocol_binding {
            _ if repeat == Repeat::Resuming => {
                return Err(Error::new(ErrorKind::Untrusted, "there is no more"));
            }
            _ if request.uri() == CARD_PATH => {
                let card =
                    json!({"supportedInterfaces": [self.interface], "capabilities": {"streaming": true}});
                (200, "application/json", card.to_string().into())
            }
            "GRPC" => {
                let frame = [&[0][..], &(self.body.len() as u32).to_be_bytes(), &self.body].concat();
                (self.status, "application/grpc", frame.into())
            }
            _ if accepts("text/event-stream") => {
                (self.status, "text/event-stream", [b"data: ", &self.body[..], b"\n\n"].concat().into())
            }
            _ => (self.status, "application/json", self.body.clone()),
        };
        let trailers = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        let body = Full::<Bytes>::new(body).with_trailers(async { Some(Ok(trailers)) });
        let response = http::Response::builder().status(status).header("content-type", media_type);
        Ok(response.body(Body::new(body)).unwrap())
    }
}

/// `rest`, `grpc`, `0.3` or else JSON-RPC, with a `!` for an error status; then the answer.
pub(crate) fn read(input: &[u8]) {
    reply(input);
}

fn reply(input: &[u8]) -> Option<Reply> {
    let (kind, body) = first_line(input);
    let (binding, version) = match kind.strip_suffix(b"!").unwrap_or(kind) {
        b"rest" => ("HTTP+JSON", "1.0"),
        b"grpc" => ("GRPC", "1.0"),
        b"0.3" => ("JSONRPC", "0.3"),
        _ => ("JSONRPC", "1.0"),
    };
    let interface = AgentInterface::new("https://localhost/", binding, version);
    let peer =
        Peer { interface, status: if kind.ends_with(b"!") { 400 } else { 200 }, body: body.to_vec().into() };
    let client = Client::new(Remote::new(peer, RemoteSettings::default().resume_window(Duration::ZERO)));
    RUNTIME.block_on(async {
        if let Ok(events) = client.send_streaming_message(Message::user("hello")).await {
            events.count().await;
        }
        let reply = client.send_message(Message::user("hello")).await;
        // A peer's words must not forge a line of our log.
        assert!(reply.as_ref().err().is_none_or(|error| !error.to_string().contains(char::is_control)));
        // A journal keeps it as JSON, and must be able to read that back.
        let reply = reply.ok()?;
        Some(serde_json::from_slice(&serde_json::to_vec(&reply).unwrap()).unwrap())
    })
}

#[test]
fn the_seeds_are_read_as_tasks() {
    for seed in ["jsonrpc", "rest", "grpc", "v0_3"] {
        let input = std::fs::read(format!("{}/inputs/replies/{seed}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert_eq!(reply(&input).expect(seed).output(), "hi");
    }
}
