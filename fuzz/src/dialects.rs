//! Requests in each dialect, to a server whose handler gives a message back as a task.

use std::sync::LazyLock;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::request::Builder;
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use weave_a2a::{
    Artifact, Call, Error, Event, Handler, Reply, Request, Response, SendMessage, Server, Task, TaskState,
    TaskStatus, Update, async_trait,
};

use crate::{RUNTIME, first_line};

const JSON: &str = "application/json";

static SERVER: LazyLock<Server<()>> = LazyLock::new(|| Server::new(Mirror).agentvault(true));

struct Mirror;

#[async_trait]
impl Handler<()> for Mirror {
    async fn handle(&self, _: Call<()>, request: Request) -> Result<Response, Error> {
        let send = request.as_send().ok_or_else(Error::task_not_found)?;
        // A store keeps it as JSON, and must be able to read that back.
        serde_json::from_slice::<SendMessage>(&serde_json::to_vec(send).unwrap()).unwrap();
        let mut task = Task::new(
            "t".into(),
            "c".into(),
            TaskStatus::new(TaskState::Completed, Some(send.message.clone())),
        );
        task.artifacts.extend(send.message.parts.iter().map(|part| Artifact::new("output", part.clone())));
        Ok(match request {
            Request::SendMessage(_) => Response::Reply(Reply::Task(task)),
            _ => Response::Stream(stream::iter([Ok(Event::new(Some(1), Update::Task(task)))]).boxed()),
        })
    }
}

pub(crate) fn jsonrpc(input: &[u8]) {
    ask(http::Request::post("/").header("a2a-version", "1.0"), JSON, input);
}

pub(crate) fn v0_3(input: &[u8]) {
    ask(http::Request::post("/"), JSON, input);
}

pub(crate) fn agentvault(input: &[u8]) {
    ask(http::Request::post("/a2a"), JSON, input);
}

/// A method and a path, then the body.
pub(crate) fn rest(input: &[u8]) {
    let (line, body) = first_line(input);
    let mut words = line.splitn(2, |byte| *byte == b' ');
    let request =
        Builder::new().method(words.next().unwrap_or_default()).uri(words.next().unwrap_or_default());
    ask(request.header("a2a-version", "1.0"), JSON, body);
}

/// A method's name, then its message. With a `!` after the name, that is not put in a frame.
pub(crate) fn grpc(input: &[u8]) {
    let (method, message) = first_line(input);
    let (method, body) = match method.strip_suffix(b"!") {
        Some(method) => (method, message.to_vec()),
        None => (method, [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()),
    };
    let request = http::Request::post([b"/lf.a2a.v1.A2AService/", method].concat());
    ask(request.header("a2a-version", "1.0"), "application/grpc", &body);
}

fn ask(request: Builder, media_type: &str, body: &[u8]) {
    let Ok(request) =
        request.header("content-type", media_type).body(Full::new(Bytes::copy_from_slice(body)))
    else {
        return;
    };
    RUNTIME.block_on(async {
        let (head, body) = SERVER.respond((), request).await.into_parts();
        let body = body.collect().await.unwrap();
        let grpc_status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
        assert!(grpc_status.is_none_or(|status| status != "13"), "{head:?} {:?}", body.trailers());
        let body = body.to_bytes();
        assert!(!head.status.is_server_error(), "{} {body:?}", head.status);
        let answers = match head.headers.get("content-type").map(|kind| kind.as_bytes()) {
            Some(b"text/event-stream") => {
                body.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data:")).collect()
            }
            Some(kind) if kind.ends_with(b"json") && !body.is_empty() => vec![&body[..]],
            _ => Vec::new(),
        };
        for answer in answers {
            let code = &serde_json::from_slice::<Value>(answer).unwrap()["error"]["code"];
            assert!(code != -32603 && code != 500, "{body:?}");
        }
    });
}
