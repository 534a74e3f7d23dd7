use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use serde_json::json;
use weave_a2a::*;

use crate::fixtures::*;

const FRAMED: &str = concat!(
    "\u{feff}id: 1\n",
    r#"data: {"jsonrpc":"2.0","result":{"task":{"id":"é🧵"}}}"#,
    "\n\n: ping\n\nretry: 5\nevent: message\nid:2\n",
    "data:{\"jsonrpc\":\"2.0\",\n: within\n",
    r#"data: "result":{"artifactUpdate":{"taskId":"é🧵"}}}"#,
    "\n\n\ndata:\n\n",
    r#"data: {"jsonrpc":"2.0","result":{"statusUpdate":{"taskId":"é🧵","status":{"state":3}}}}"#,
    "\n\n",
);

async fn events(body: Body, settings: RemoteSettings) -> Result<Vec<Event>, Error> {
    let agent = Scripted::new(card(false), [answer(200, "text/event-stream; charset=utf-8", body)]);
    agent.client_with(settings).subscribe("t".into()).await?.try_collect().await
}

#[tokio::test]
async fn every_line_ending_and_chunking_gives_the_same_events() {
    let expected = events(chunked(FRAMED.as_bytes(), 4096), RemoteSettings::default()).await.unwrap();
    assert_eq!(expected.iter().map(|event| event.sequence).collect::<Vec<_>>(), [Some(1), Some(2), None]);
    assert!(expected.iter().all(|event| event.update.task_id().unwrap().as_str() == "é🧵"));
    for ending in ["\n", "\r\n", "\r"] {
        let text = FRAMED.replace('\n', ending);
        for size in 1..=text.len() {
            let found = events(chunked(text.as_bytes(), size), RemoteSettings::default()).await.unwrap();
            assert_eq!(found, expected, "{ending:?} in chunks of {size}");
        }
    }
}

#[tokio::test]
async fn a_stream_that_ends_early_is_an_error_wherever_it_ends() {
    for length in 0..FRAMED.len() {
        let outcome = events(chunked(&FRAMED.as_bytes()[..length], 64), RemoteSettings::default()).await;
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::ConnectionLost, "after {length} bytes");
    }
}

#[tokio::test]
async fn the_limit_is_on_each_event_and_not_on_the_stream() {
    let settings = || RemoteSettings::default().max_reply_bytes(1000);
    for chunk in ["one line without end", "data: one event without end\n"] {
        assert_eq!(
            events(endless(chunk), settings()).await.unwrap_err().message(),
            "an event is over 1000 bytes"
        );
    }
    let long = format!("data: {}\n\n:\n\n", result(json!({"artifactUpdate": {}}))).repeat(100) + FRAMED;
    assert_eq!(events(chunked(long.as_bytes(), 4096), settings()).await.unwrap().len(), 103);
}

#[tokio::test(start_paused = true)]
async fn the_server_numbers_events_and_fills_pauses_with_comments() {
    let server = server(|_, _| {
        let mut message = Message::agent("a\nb");
        message.message_id = "m".into();
        let event = Event::new(Some(4), Update::Message(message));
        Ok(Response::Stream(stream::iter([Ok(event)]).chain(stream::pending()).boxed()))
    });
    let response = server.respond((), full(post(), rpc("SubscribeToTask", json!({"id": "t"})))).await;
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let frames: Vec<_> = response.into_body().into_data_stream().take(2).try_collect().await.unwrap();
    let event = concat!(
        "id: 4\n",
        r#"data: {"jsonrpc":"2.0","id":7,"result":{"message":"#,
        r#"{"messageId":"m","role":"ROLE_AGENT","parts":[{"text":"a\nb"}]}}}"#,
        "\n\n",
    );
    assert_eq!(frames, [event, ":\n\n"]);
}
