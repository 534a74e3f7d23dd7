//! The refusal of a caller that is over its limit: on the wire, and in the client.

use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use serde_json::json;
use tokio::time::Instant;
use weave_a2a::*;

use crate::{
    dialects::{REST, V0_3, joined, offering},
    fixtures::*,
};

const WAIT: Duration = Duration::from_millis(1250);
const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const BINDINGS: &[(&str, &str)] = &[
    ("JSONRPC", "1.0"),
    REST,
    V0_3,
    #[cfg(feature = "grpc")]
    ("GRPC", "1.0"),
];

fn limiting() -> Server<()> {
    server(|_, _| Err(Error::new(ErrorKind::RateLimited, "slow down").with_retry_after(WAIT)))
        .agentvault(true)
}

/// As a gateway that knows nothing of A2A answers.
fn too_many(retry_after: &str) -> Step {
    let mut response = answer(429, "text/html", chunked(b"<html>", 64))?;
    response.headers_mut().insert("retry-after", retry_after.parse().unwrap());
    Ok(response)
}

fn done() -> Step {
    json_answer(200, &result(json!({"task": {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}}})))
}

#[tokio::test]
async fn every_http_dialect_answers_429_with_whole_seconds_rounded_up() {
    let json = |path| http::Request::post(path).header("content-type", "application/json");
    let get = |path| full(http::Request::get(path).header("a2a-version", "1.0"), "");
    let task = || json!({"id": "t"});
    for request in [
        full(post(), rpc("GetTask", task())),
        full(post(), rpc("SubscribeToTask", task())),
        full(json("/"), rpc("tasks/get", task())),
        full(json("/").header("accept", "text/event-stream"), rpc("tasks/resubscribe", task())),
        full(json("/a2a"), rpc("tasks/get", task())),
        full(json("/a2a"), rpc("tasks/sendSubscribe", task())),
        get("/tasks/t"),
        get(CARD_PATH),
        get("/agent-card.json"),
    ] {
        let case = format!("{request:?}");
        let response = limiting().respond((), request).await;
        assert_eq!(response.headers()["retry-after"], "2", "{case}");
        let (status, body) = read(response).await;
        let error = &body["error"];
        let details = error.get("data").unwrap_or(&error["details"]);
        assert_eq!((status.as_u16(), &details[0]["reason"]), (429, &json!("RATE_LIMITED")), "{case}");
        let info = json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1.250s"});
        assert_eq!(details[1], info, "{case}");
    }
}

#[cfg(feature = "grpc")]
#[tokio::test]
async fn grpc_answers_resource_exhausted_with_retry_info_and_pushback() {
    use tonic_types::StatusExt;
    let head = http::Request::post("/lf.a2a.v1.A2AService/GetTask")
        .header("content-type", "application/grpc")
        .header("a2a-version", "1.0");
    let response = limiting().respond((), full(head, &b"\0\0\0\0\x03\x12\x01t"[..])).await;
    let status = tonic::Status::from_header_map(response.headers()).unwrap();
    assert_eq!(status.code(), tonic::Code::ResourceExhausted);
    assert_eq!(status.get_details_retry_info().unwrap().retry_delay, Some(WAIT));
    assert_eq!(response.headers()["grpc-retry-pushback-ms"], "1250");
}

#[tokio::test]
async fn the_client_reads_the_exact_wait_on_every_binding() {
    for &binding in BINDINGS {
        let client = joined(binding, limiting());
        let unary = client.get_task(TaskId::from("t")).await.unwrap_err();
        for error in [unary, client.subscribe("t".into()).await.err().unwrap()] {
            let read = (error.kind(), error.message(), error.retry_after());
            assert_eq!(read, (ErrorKind::RateLimited, "slow down", Some(WAIT)), "{binding:?}");
        }
    }
}

#[tokio::test]
async fn a_foreign_header_is_read_as_seconds_or_a_date_and_never_past_a_day() {
    let day = Some(24 * 60 * 60);
    let far = httpdate::fmt_http_date(SystemTime::now() + MINUTE * 100_000);
    for &binding in BINDINGS {
        for (header, seconds) in [
            ("7", Some(7)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(0)),
            (&far, day),
            ("99999999999999999999999", day),
            ("-1", None),
            ("NaN", None),
            ("soon", None),
        ] {
            let client = Scripted::new(offering(binding, false), [too_many(header)]).client();
            let error = client.get_task(TaskId::from("t")).await.unwrap_err();
            let expected = (ErrorKind::RateLimited, seconds.map(Duration::from_secs));
            assert_eq!((error.kind(), error.retry_after()), expected, "{header} on {binding:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_patient_client_waits_as_told_and_repeats_its_send_under_one_key() {
    let agent = Scripted::new(card(true), [too_many("5"), too_many("7"), done()]);
    let began = Instant::now();
    agent.client().with_patience(MINUTE).send_message(Message::user("hi")).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 12);
    let keys = agent.headers("idempotency-key");
    assert!(!keys[0].is_empty() && keys == [keys[0].as_str(); 3], "{keys:?}");
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_does_not_fit_is_not_begun() {
    for (patience, steps, waited) in [
        (Duration::ZERO, vec![too_many("1")], 0),
        (MINUTE, vec![too_many("60")], 0),
        (MINUTE, vec![too_many("soon")], 0),
        (MINUTE, vec![too_many("40"), too_many("40")], 40),
    ] {
        let client = Scripted::new(card(true), steps.into_iter().chain([done()])).client();
        let began = Instant::now();
        let error = client.with_patience(patience).send_message(Message::user("hi")).await.unwrap_err();
        assert_eq!((error.kind(), began.elapsed().as_secs()), (ErrorKind::RateLimited, waited));
    }
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_always_says_now_is_not_hammered() {
    let agent = Scripted::new(card(true), (0..1000).map(|_| too_many("0")));
    agent.client().with_patience(MINUTE).get_task(TaskId::from("t")).await.unwrap_err();
    assert!((30..70).contains(&agent.seen.lock().len()));
}

#[tokio::test(start_paused = true)]
async fn a_broken_stream_waits_its_turn_to_resume_within_the_window() {
    let stream = |sequence: u64, state: TaskState| {
        let update = result(json!({"statusUpdate": {"taskId": "t", "status": {"state": state}}}));
        answer(
            200,
            "text/event-stream",
            chunked(format!("id: {sequence}\ndata: {update}\n\n").as_bytes(), 64),
        )
    };
    for (wait, waited, expected) in [("9", 9, Ok(2)), ("90", 0, Err(ErrorKind::ConnectionLost))] {
        let steps = [stream(1, TaskState::Working), too_many(wait), stream(2, TaskState::Completed)];
        let began = Instant::now();
        let events = Scripted::new(card(true), steps).client().subscribe("t".into()).await.unwrap();
        let outcome = events.try_collect::<Vec<_>>().await;
        assert_eq!(outcome.map(|events| events.len()).map_err(|error| error.kind()), expected);
        assert_eq!(began.elapsed().as_secs(), waited);
    }
}
