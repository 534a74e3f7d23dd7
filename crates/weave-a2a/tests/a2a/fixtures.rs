//! A server with one canned answer, and an agent that follows a script.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use futures::StreamExt;
use http::StatusCode;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use parking_lot::Mutex;
use serde_json::{Value, json};
use weave_a2a::*;

pub(crate) struct Answering<F>(pub(crate) F);

#[async_trait]
impl<F: Fn(Call<()>, Request) -> Result<Response, Error> + Send + Sync + 'static> Handler<()>
    for Answering<F>
{
    async fn handle(&self, call: Call<()>, request: Request) -> Result<Response, Error> {
        self.0(call, request)
    }
}

pub(crate) fn server(
    answer: impl Fn(Call<()>, Request) -> Result<Response, Error> + Send + Sync + 'static,
) -> Server<()> {
    Server::new(Answering(answer))
}

pub(crate) fn accepting() -> Server<()> {
    server(|_, _| Ok(Response::Empty))
}

pub(crate) fn post() -> http::request::Builder {
    http::Request::post("/").header("content-type", "application/json").header("a2a-version", "1.0")
}

pub(crate) fn rpc(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).to_string()
}

pub(crate) fn full(head: http::request::Builder, body: impl Into<Bytes>) -> http::Request<Full<Bytes>> {
    head.body(Full::new(body.into())).unwrap()
}

pub(crate) async fn read(response: http::Response<Body>) -> (StatusCode, Value) {
    let (head, body) = response.into_parts();
    (head.status, serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap())
}

pub(crate) async fn ask(server: &Server<()>, body: impl Into<Bytes>) -> (StatusCode, Value) {
    read(server.respond((), full(post(), body)).await).await
}

pub(crate) fn body(chunks: impl futures::Stream<Item = Result<Bytes, BoxError>> + Send + 'static) -> Body {
    Body::new(StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))))
}

pub(crate) fn chunked(bytes: &[u8], size: usize) -> Body {
    let chunks: Vec<_> = bytes.chunks(size).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
    body(futures::stream::iter(chunks))
}

pub(crate) fn endless(chunk: &'static str) -> Body {
    body(futures::stream::repeat_with(move || Ok(chunk.into())))
}

pub(crate) type Step = Result<http::Response<Body>, Error>;
type Sent = (http::Request<Bytes>, Repeat);

pub(crate) fn answer(status: u16, media_type: &str, body: Body) -> Step {
    Ok(http::Response::builder().status(status).header("content-type", media_type).body(body).unwrap())
}

pub(crate) fn result(result: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "result": result}).to_string()
}

pub(crate) fn json_answer(status: u16, text: &str) -> Step {
    answer(status, "application/json", chunked(text.as_bytes(), 64))
}

pub(crate) fn card(resumable: bool) -> Value {
    json!({
        "supportedInterfaces": [{"url": "https://agent.test/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true, "extensions": [{"uri": if resumable { WEAVE_EXTENSION } else { "urn:other" }}]},
    })
}

/// Serves its card, then each step once. After the last it is unreachable.
#[derive(Clone)]
pub(crate) struct Scripted {
    card: Value,
    steps: Arc<Mutex<VecDeque<Step>>>,
    pub(crate) seen: Arc<Mutex<Vec<Sent>>>,
}

impl Scripted {
    pub(crate) fn new(card: Value, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { card, steps: Arc::new(Mutex::new(steps.into_iter().collect())), seen: Arc::default() }
    }

    pub(crate) fn client(&self) -> Client {
        self.client_with(RemoteSettings::default())
    }

    pub(crate) fn client_with(&self, settings: RemoteSettings) -> Client {
        Client::new(Remote::new(self.clone(), settings))
    }

    /// The header of each request so far; empty where it was absent.
    pub(crate) fn headers(&self, name: &str) -> Vec<String> {
        let text =
            |request: &http::Request<Bytes>| Some(request.headers().get(name)?.to_str().ok()?.to_owned());
        self.seen.lock().iter().map(|(request, _)| text(request).unwrap_or_default()).collect()
    }
}

#[async_trait]
impl HttpClient for Scripted {
    async fn send(&self, request: http::Request<Bytes>, repeat: Repeat) -> Step {
        if request.uri() == CARD_PATH {
            return json_answer(200, &self.card.to_string());
        }
        self.seen.lock().push((request, repeat));
        self.steps.lock().pop_front().unwrap_or_else(|| Err(Error::new(ErrorKind::Unreachable, "gone")))
    }
}
