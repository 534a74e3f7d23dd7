use futures::StreamExt;
use http_body_util::BodyExt;
use serde_json::json;
use weave_a2a::*;

use crate::fixtures::*;

#[test]
fn debug_hides_payloads_and_credentials() {
    let send = json!({
        "message": {
            "messageId": "visible",
            "parts": [{"text": "hush"}, {"url": "hush"}, {"raw": "aHVzaA=="}, {"data": {"hush": "hush"}}],
            "metadata": {"token": "hush"},
        },
        "configuration": {"taskPushNotificationConfig": {"token": "hush", "authentication": {"credentials": "hush"}}},
        "metadata": {"token": "hush"},
    });
    let send: SendMessage = serde_json::from_value(send).unwrap();
    let reply = Response::Reply(Reply::Message(send.message.clone()));
    for shown in [format!("{:?}", Request::SendMessage(send)), format!("{reply:?}")] {
        assert!(shown.contains("visible") && !shown.contains("hush"), "{shown}");
    }
}

#[tokio::test]
async fn the_cause_of_an_internal_error_stays_in_the_process() {
    let server = server(|_, request| match request.is_streaming() {
        true => Ok(Response::Stream(futures::stream::iter([Err(Error::internal("hush"))]).boxed())),
        false => Err(Error::internal("hush")),
    });
    for request in [
        full(post(), rpc("GetTask", json!({"id": "t"}))),
        full(post(), rpc("SubscribeToTask", json!({"id": "t"}))),
        full(http::Request::get(CARD_PATH), ""),
    ] {
        let bytes = server.respond((), request).await.into_body().collect().await.unwrap().to_bytes();
        let text = String::from_utf8_lossy(&bytes);
        assert!(text.contains("internal error") && !text.contains("hush"), "{text}");
    }
}

#[tokio::test]
async fn a_value_of_the_wrong_type_is_not_quoted_in_the_error() {
    let (_, answer) = ask(&accepting(), rpc("SendMessage", json!({"message": {"parts": ["hush"]}}))).await;
    assert!(answer["error"]["message"].as_str().unwrap().starts_with("message.parts[0]: expected an object"));
    assert!(!answer.to_string().contains("hush"));

    let agent = Scripted::new(card(false), [json_answer(200, &result(json!({"artifacts": "hush"})))]);
    let error = agent.client().get_task(TaskId::from("t")).await.unwrap_err();
    assert_eq!(error.message(), "the answer is not valid A2A at `artifacts`");
}

#[test]
fn a_peers_text_is_shortened_and_shown_without_control_characters() {
    assert_eq!(Error::new(ErrorKind::Internal, "a\n\x1b[2J").to_string(), r"a\n\u{1b}[2J");
    assert_eq!(Error::new(ErrorKind::Internal, "€".repeat(1000)).message().len(), 1023);
}
