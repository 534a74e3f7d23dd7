//! A peer's event stream, which must read the same however the network cuts it up.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;
use weave_a2a::{
    Body, Client, Error, ErrorKind, HttpClient, Message, Remote, RemoteSettings, Repeat, Update, async_trait,
};

use crate::RUNTIME;

struct Peer(Vec<Bytes>);

#[async_trait]
impl HttpClient for Peer {
    async fn send(
        &self,
        request: http::Request<Bytes>,
        repeat: Repeat,
    ) -> Result<http::Response<Body>, Error> {
        let interface =
            json!({"url": "https://localhost/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
        let card =
            json!({"name": "peer", "supportedInterfaces": [interface], "capabilities": {"streaming": true}});
        let (media_type, chunks) = match request.method().as_str() {
            _ if repeat == Repeat::Resuming => {
                return Err(Error::new(ErrorKind::Untrusted, "there is no more"));
            }
            "GET" => ("application/json", vec![card.to_string().into()]),
            _ => ("text/event-stream", self.0.clone()),
        };
        let body = StreamBody::new(stream::iter(chunks).map(|chunk| Ok::<_, Error>(Frame::data(chunk))));
        Ok(http::Response::builder().header("content-type", media_type).body(Body::new(body)).unwrap())
    }
}

pub(crate) fn read(input: &[u8]) {
    assert_eq!(events(input, usize::MAX), events(input, 1 + input.len() % 7));
}

fn events(input: &[u8], chunk_size: usize) -> Vec<Result<(Option<u64>, Update), ErrorKind>> {
    let peer = Peer(input.chunks(chunk_size).map(Bytes::copy_from_slice).collect());
    let client = Client::new(Remote::new(peer, RemoteSettings::default().resume_window(Duration::ZERO)));
    RUNTIME.block_on(async {
        let events = match client.send_streaming_message(Message::user("hello")).await {
            Ok(events) => events.collect().await,
            Err(error) => vec![Err(error)],
        };
        Vec::from_iter(
            events.into_iter().map(|event| event.map(|it| (it.sequence, it.update)).map_err(|it| it.kind())),
        )
    })
}

#[test]
fn the_seed_is_read_as_events() {
    assert_eq!(events(include_bytes!("../inputs/sse/stream"), 3).into_iter().flatten().count(), 3);
}
