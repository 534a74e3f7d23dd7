//! What holds on every JSON binding, with our client joined to our server.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weave_a2a::*;

use crate::fixtures::*;

pub(crate) const REST: (&str, &str) = ("HTTP+JSON", "1.0");
pub(crate) const V0_3: (&str, &str) = ("JSONRPC", "0.3");
const ALL: [(&str, &str); 3] = [("JSONRPC", "1.0"), REST, V0_3];

struct Joined(Value, Server<()>);

#[async_trait]
impl HttpClient for Joined {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Step {
        if request.uri() == CARD_PATH {
            return json_answer(200, &self.0.to_string());
        }
        Ok(self.1.respond((), request.map(Full::new)).await)
    }
}

pub(crate) fn offering((binding, version): (&str, &str), resumable: bool) -> Value {
    let mut card = card(resumable);
    card["supportedInterfaces"][0]["protocolBinding"] = binding.into();
    card["supportedInterfaces"][0]["protocolVersion"] = version.into();
    card
}

pub(crate) fn joined(dialect: (&str, &str), server: Server<()>) -> Client {
    Client::new(Remote::new(Joined(offering(dialect, false), server), RemoteSettings::default()))
}

/// A server that keeps each request and answers that the task is missing.
pub(crate) fn recording() -> (Server<()>, Arc<Mutex<Vec<Request>>>) {
    let seen = Arc::<Mutex<Vec<_>>>::default();
    let kept = seen.clone();
    let server = server(move |_, request| {
        kept.lock().push(request);
        Err(Error::task_not_found())
    });
    (server, seen)
}

pub(crate) fn of<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

pub(crate) fn status_event(sequence: u64, state: TaskState, text: Option<&str>) -> Event {
    let status = TaskStatus::new(state, text.map(Message::agent));
    Event::new(Some(sequence), Update::StatusUpdate(StatusUpdate::new("t".into(), "c".into(), status)))
}

pub(crate) fn streaming(events: Vec<Result<Event, Error>>) -> Server<()> {
    server(move |_, _| Ok(Response::Stream(stream::iter(events.clone()).boxed())))
}

/// Each event's first line, which may be its only one, and its data.
pub(crate) async fn frames(response: http::Response<Body>) -> Vec<(String, Value)> {
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let text = String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap();
    let frame = |frame: &str| {
        let (head, data) = frame.split_once("data: ").unwrap_or((frame, "null"));
        (head.trim().to_owned(), serde_json::from_str(data).unwrap())
    };
    text.split_terminator("\n\n").map(frame).collect()
}

fn operations(dialect: (&str, &str)) -> Vec<Request> {
    let webhook = json!({
        "taskId": "t", "id": "p", "url": "https://hook.test/", "token": "k",
        "authentication": {"scheme": "Bearer", "credentials": "s"},
    });
    let send = SendMessage::from(Message::user("hi").with_task("t".into())).returning_immediately();
    let mut requests = vec![
        Request::SendMessage(send.clone()),
        Request::SendStreamingMessage(send),
        Request::GetTask(of(json!({"id": "t", "historyLength": 0}))),
        Request::CancelTask(of(json!({"id": "t", "metadata": {"why": "late"}}))),
        Request::SubscribeToTask(TaskId::from("t").into()),
        Request::CreatePushConfig(of(webhook)),
        Request::GetPushConfig(PushConfigName::new("t".into(), "p")),
        Request::ListPushConfigs(TaskId::from("t").into()),
        Request::DeletePushConfig(PushConfigName::new("t".into(), "p")),
        Request::GetExtendedAgentCard(Default::default()),
    ];
    if dialect != V0_3 {
        requests.push(Request::ListPushConfigs(of(json!({"taskId": "t", "pageSize": 2, "pageToken": "a"}))));
        requests.push(Request::ListTasks(of(json!({
            "contextId": "c &=+", "status": "TASK_STATE_WORKING", "statusTimestampAfter": "2026-01-02T03:04:05Z",
            "pageSize": 3, "pageToken": "true", "historyLength": 0, "includeArtifacts": false,
        }))));
    }
    requests
}

fn answer_to(request: &Request) -> Response {
    let task = || of(json!({"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}));
    let config = json!({"taskId": "t", "id": "p", "url": "https://hook.test/"});
    match request {
        Request::SendMessage(_) => Response::Reply(Reply::Task(task())),
        Request::GetTask(_) | Request::CancelTask(_) => Response::Task(task()),
        Request::ListTasks(_) => Response::Tasks(of(json!({"tasks": [{"id": "t"}], "totalSize": 1}))),
        Request::CreatePushConfig(_) | Request::GetPushConfig(_) => Response::PushConfig(of(config)),
        Request::ListPushConfigs(_) => Response::PushConfigs(of(json!({"configs": [config]}))),
        Request::DeletePushConfig(_) => Response::Empty,
        Request::GetExtendedAgentCard(_) => {
            let mut card = offering(V0_3, false);
            card["name"] = "extended".into();
            Response::Card(Arc::new(of(card)))
        }
        _ => Response::Stream(stream::iter([Ok(status_event(1, TaskState::Completed, None))]).boxed()),
    }
}

#[tokio::test]
async fn every_operation_and_its_answer_cross_unchanged() {
    for dialect in ALL {
        for request in operations(dialect) {
            let sent = request.clone();
            let server = server(move |call, request| {
                assert_eq!(request, sent, "{dialect:?}");
                assert_eq!((call.is_v0_3, call.idempotency_key.as_deref()), (dialect == V0_3, Some("key")));
                Ok(answer_to(&request))
            });
            let mut call = Call::new(());
            call.idempotency_key = Some("key".into());
            match joined(dialect, server).handle(call, request.clone()).await.unwrap() {
                Response::Stream(events) => {
                    let seen = events.map_ok(|event| (event.sequence, event.update.state()));
                    assert_eq!(
                        seen.try_collect::<Vec<_>>().await.unwrap(),
                        [(Some(1), Some(TaskState::Completed))]
                    );
                }
                Response::Card(card) => assert_eq!(card.name, "extended"),
                other => {
                    assert_eq!(format!("{other:?}"), format!("{:?}", answer_to(&request)), "{dialect:?}")
                }
            }
        }
    }
}

#[tokio::test]
async fn every_error_keeps_its_kind_message_and_decision_id_on_every_operation() {
    use ErrorKind::*;
    let kinds = [
        TaskNotFound,
        TaskNotCancelable,
        PushNotificationNotSupported,
        UnsupportedOperation,
        ContentTypeNotSupported,
        InvalidAgentResponse,
        ExtendedAgentCardNotConfigured,
        ExtensionSupportRequired,
        VersionNotSupported,
        Parse,
        InvalidRequest,
        MethodNotFound,
        InvalidParams,
        Internal,
        PermissionDenied,
        Unauthenticated,
        TooLarge,
        TooSlow,
        RateLimited,
        Unavailable,
        Unreachable,
        Untrusted,
        ConnectionLost,
    ];
    for (dialect, kind) in ALL.into_iter().flat_map(|dialect| kinds.map(|kind| (dialect, kind))) {
        let refusal = Error::new(kind, "why").with_metadata("decisionId", "d");
        let client = joined(dialect, server(move |_, _| Err(refusal.clone())));
        for request in operations(dialect) {
            let error = client.handle(Call::new(()), request).await.unwrap_err();
            assert_eq!(
                (error.kind(), error.message(), error.decision_id()),
                (kind, "why", Some("d")),
                "{dialect:?}"
            );
        }
    }
}

#[tokio::test]
async fn an_error_in_mid_stream_arrives_after_the_events_before_it() {
    for dialect in ALL {
        let server =
            streaming(vec![Ok(status_event(1, TaskState::Working, None)), Err(Error::denied("no", "d"))]);
        let items: Vec<_> = joined(dialect, server).subscribe("t".into()).await.unwrap().collect().await;
        let [Ok(_), Err(error)] = &items[..] else { panic!("{dialect:?}: {items:?}") };
        assert_eq!((error.kind(), error.decision_id()), (ErrorKind::PermissionDenied, Some("d")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_breaks_resumes_after_its_last_event() {
    for dialect in ALL {
        let server = server(|call, _| {
            let event = match call.last_event_id {
                None => status_event(1, TaskState::Working, None),
                Some(last) => status_event(last + 1, TaskState::Completed, None),
            };
            Ok(Response::Stream(stream::iter([Ok(event)]).boxed()))
        });
        let client =
            Client::new(Remote::new(Joined(offering(dialect, true), server), RemoteSettings::default()));
        let events = client.send_streaming_message(Message::user("hi")).await.unwrap();
        assert_eq!(
            events.map_ok(|event| event.sequence.unwrap()).try_collect::<Vec<_>>().await.unwrap(),
            [1, 2]
        );
    }
}

#[tokio::test]
async fn an_endless_answer_or_event_is_refused() {
    for dialect in ALL {
        let steps = [
            answer(200, "application/json", endless(" ")),
            answer(200, "text/event-stream", endless("data:")),
        ];
        let client = Scripted::new(offering(dialect, false), steps)
            .client_with(RemoteSettings::default().max_reply_bytes(999));
        let whole = client.get_task(TaskId::from("t")).await.unwrap_err();
        let event = client.subscribe("t".into()).await.unwrap().try_next().await.unwrap_err();
        assert_eq!([whole.kind(), event.kind()], [ErrorKind::InvalidAgentResponse; 2]);
    }
}
