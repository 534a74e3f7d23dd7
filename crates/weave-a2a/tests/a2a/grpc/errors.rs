use std::time::Duration;

use futures::{StreamExt, stream};
use http_body_util::Full;
use weave_a2a::{ErrorKind::*, *};

use super::*;

/// The error as our client reads it, and the status code.
async fn refusal(response: http::Response<Body>) -> (Error, u8) {
    assert_eq!(response.status(), 200);
    assert!(http_body::Body::is_end_stream(response.body()));
    let code = response.headers()["grpc-status"].to_str().unwrap().parse().unwrap();
    (failure_of(Ok(response)).await, code)
}

async fn failure_of(step: Step) -> Error {
    let settings = RemoteSettings::default().max_reply_bytes(1000);
    Scripted::new(grpc_card(false), [step])
        .client_with(settings)
        .get_task(TaskId::from("t"))
        .await
        .unwrap_err()
}

fn get_task() -> http::Request<Full<Bytes>> {
    full(head("GetTask"), framed(&field(2, b"t")))
}

#[tokio::test]
async fn every_kind_has_its_status_code_and_is_read_back_by_its_reason() {
    let codes: [(u8, &[ErrorKind]); 10] = [
        (3, &[ContentTypeNotSupported, Parse, InvalidRequest, InvalidParams]),
        (4, &[TooSlow]),
        (5, &[TaskNotFound]),
        (7, &[PermissionDenied]),
        (8, &[TooLarge, RateLimited]),
        (
            9,
            &[
                TaskNotCancelable,
                PushNotificationNotSupported,
                UnsupportedOperation,
                ExtendedAgentCardNotConfigured,
                ExtensionSupportRequired,
                VersionNotSupported,
            ],
        ),
        (12, &[MethodNotFound]),
        (13, &[InvalidAgentResponse, Internal, Untrusted]),
        (14, &[Unavailable, Unreachable, ConnectionLost]),
        (16, &[Unauthenticated]),
    ];
    for (expected, kinds) in codes {
        for &kind in kinds {
            let failing = server(move |_, _| Err(Error::new(kind, "100% né\r\n%41")));
            let (error, code) = refusal(failing.respond((), get_task()).await).await;
            assert_eq!((code, error.kind(), error.message()), (expected, kind, "100% né\r\n%41"));
        }
    }
}

#[tokio::test]
async fn a_denial_keeps_its_decision_id_before_and_during_a_stream() {
    let before = client_of(server(|_, _| Err(Error::denied("no", "d-1"))));
    assert_eq!(before.subscribe("t".into()).await.err().unwrap().decision_id(), Some("d-1"));

    let events = || stream::iter([Ok(event(1, TaskState::Working)), Err(Error::denied("no longer", "d-2"))]);
    let during = client_of(server(move |_, _| Ok(Response::Stream(events().boxed()))));
    let items: Vec<_> = during.subscribe("t".into()).await.unwrap().collect().await;
    let [Ok(_), Err(error)] = &items[..] else { panic!("{items:?}") };
    assert_eq!((error.kind(), error.decision_id()), (PermissionDenied, Some("d-2")));
}

#[tokio::test]
async fn only_version_one_is_offered() {
    for (version, expected) in
        [(None, Some(9)), (Some("0.3"), Some(9)), (Some("99.0"), Some(9)), (Some("1.0.1"), None)]
    {
        let mut request = get_task();
        request.headers_mut().remove("a2a-version");
        request.headers_mut().extend(
            version.map(|v| ("a2a-version".parse::<http::HeaderName>().unwrap(), v.parse().unwrap())),
        );
        let response = accepting().respond((), request).await;
        match expected {
            Some(code) => assert_eq!(refusal(response).await.1, code),
            None => assert_eq!(
                response.into_body().collect().await.unwrap().trailers().unwrap()["grpc-status"],
                "0"
            ),
        }
    }
}

#[tokio::test]
async fn a_bad_request_gets_a_clear_status_and_never_reaches_the_handler() {
    let send = |message: Vec<u8>| framed(&field(2, &message));
    let with_data = |value: Vec<u8>| send(field(5, &field(4, &value)));
    let number = |number: f64| [&[0x11][..], &number.to_le_bytes()].concat();
    let nested = |depth| (0..depth).fold(number(1.0), |inner, _| field(6, &field(1, &inner)));
    let valid = framed(&field(2, b"t"));
    let before_time = field(7, &[0x08, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]);
    let guarded = server(|_, _| panic!("the handler was reached")).max_body_bytes(50_000);
    for (method, body, code, text) in [
        ("Unheard", valid.clone(), 12, "no such method"),
        ("GetAgentCard", framed(&[]), 12, "no such method"),
        ("GetTask", vec![], 3, "exactly one gRPC message"),
        ("GetTask", valid[..6].to_vec(), 3, "exactly one gRPC message"),
        ("GetTask", valid.repeat(2), 3, "exactly one gRPC message"),
        ("GetTask", vec![0, 255, 255, 255, 255], 3, "exactly one gRPC message"),
        ("GetTask", vec![1, 0, 0, 0, 0], 12, "compressed"),
        ("GetTask", framed(&[0xff; 4]), 3, "not valid protobuf"),
        ("GetTask", framed(&field(2, &[0xff])), 3, "GetTaskRequest.id"),
        ("GetTask", framed(&field(2, &[b't'; 50_000])), 8, "over the limit of 50000 bytes"),
        ("ListTasks", framed(&[0x18, 99]), 3, "status: is no known state"),
        ("ListTasks", framed(&before_time), 3, "statusTimestampAfter: is not a valid time"),
        ("SendMessage", framed(&[]), 3, "message: is required"),
        ("SendMessage", send(field(5, &[])), 3, "message.parts[0]: has none of"),
        ("SendMessage", with_data(number(f64::NAN)), 3, "NaN"),
        ("SendMessage", with_data(number(f64::NEG_INFINITY)), 3, "infinity"),
        ("SendMessage", with_data(nested(31)), 3, "deeper than the 30 levels"),
        ("SendMessage", with_data(nested(5000)), 3, "nests too deeply"),
    ] {
        let (error, found) = refusal(guarded.respond((), full(head(method), body)).await).await;
        assert!(
            found == code && error.message().contains(text),
            "expected {code} {text}, got {found} {error}"
        );
    }
}

#[tokio::test]
async fn the_server_names_the_field_at_fault() {
    let error = client_of(accepting()).get_task(TaskId::from("")).await.unwrap_err();
    assert_eq!((error.kind(), error.field()), (InvalidParams, Some("id")));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_never_ends_runs_out_of_time() {
    let request = head("GetTask").body(body(stream::pending())).unwrap();
    let (error, code) =
        refusal(accepting().body_timeout(Duration::from_secs(1)).respond((), request).await).await;
    assert_eq!((error.kind(), code), (TooSlow, 4));
}

#[tokio::test]
async fn endless_broken_and_foreign_answers_are_errors_of_the_right_kind() {
    let task = framed(&field(1, b"t"));
    let ok = [("grpc-status", "0")];
    for (step, kind) in [
        (answer(200, "application/grpc", endless("\0\0\0\0\0")), InvalidAgentResponse),
        (answer(200, "application/grpc", endless("\0\x7f\x7f\x7f\x7f")), InvalidAgentResponse),
        (answer(200, "application/grpc", chunked(&task, 1)), ConnectionLost),
        (grpc_answer(&task[..6], &ok), InvalidAgentResponse),
        (grpc_answer(&[], &ok), InvalidAgentResponse),
        (grpc_answer(&task, &[]), InvalidAgentResponse),
        (grpc_answer(&framed(&[0xff]), &ok), InvalidAgentResponse),
        (grpc_answer(&task, &[("grpc-status", "13")]), Internal),
        (grpc_answer(&[], &[("grpc-status", "14")]), ConnectionLost),
        (grpc_answer(&[], &[("grpc-status", "5"), ("grpc-status-details-bin", "not base64!")]), TaskNotFound),
        (json_answer(200, "{}"), InvalidAgentResponse),
        (json_answer(403, "<html>"), PermissionDenied),
    ] {
        let error = failure_of(step).await;
        assert_eq!(error.kind(), kind, "{error}");
    }
}
