use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use weave_a2a::*;

use super::*;

fn history() -> Vec<Event> {
    vec![event(1, TaskState::Submitted), event(2, TaskState::Working), event(3, TaskState::Completed)]
}

fn replaying() -> Server<()> {
    server(|call, _| {
        let unseen = history().into_iter().filter(move |event| event.sequence > call.last_event_id);
        Ok(Response::Stream(stream::iter(unseen.map(Ok)).boxed()))
    })
}

async fn subscription(head: http::request::Builder) -> Bytes {
    let response = replaying().respond((), full(head, framed(&field(2, b"t")))).await;
    response.into_body().collect().await.unwrap().to_bytes()
}

#[tokio::test(start_paused = true)]
async fn a_stream_cut_at_any_byte_resumes_with_nothing_lost_or_repeated() {
    let whole = subscription(head("SubscribeToTask").header("a2a-extensions", WEAVE_EXTENSION)).await;
    for cut in 0..whole.len() {
        let wire = Loopback { server: replaying(), cut: Some(cut).into() };
        let client = Client::new(Remote::new(wire, RemoteSettings::default()));
        let events = client.send_streaming_message(Message::user("hi")).await.unwrap();
        assert_eq!(events.try_collect::<Vec<_>>().await.unwrap(), history(), "cut at {cut}");
    }
}

#[tokio::test]
async fn events_are_numbered_only_for_a_caller_that_uses_the_extension() {
    for (name, value, expected) in [
        ("a2a-extensions", "urn:other", false),
        ("a2a-extensions", WEAVE_EXTENSION, true),
        ("idempotency-key", "k", true),
        ("last-event-id", "1", true),
    ] {
        let sent = subscription(head("SubscribeToTask").header(name, value)).await;
        // To a client that does not know the extension, the number is plain metadata.
        let agent = Scripted::new(grpc_card(false), [grpc_answer(&sent, &[("grpc-status", "0")])]);
        let events: Vec<_> = agent.client().subscribe("t".into()).await.unwrap().try_collect().await.unwrap();
        let last = events.last().unwrap();
        let metadata = if expected { json!({WEAVE_EXTENSION: {"sequence": 3}}) } else { json!(null) };
        assert_eq!(json!(last.update)["statusUpdate"]["metadata"], metadata, "{name}");
        assert_eq!((last.sequence, agent.headers("a2a-extensions")), (None, vec![String::new()]));
    }
}

#[tokio::test]
async fn a_number_already_in_the_metadata_is_not_taken_for_the_events_own() {
    let client = client_of(server(|_, _| {
        let mut message = Message::agent("hi");
        message.metadata.insert(WEAVE_EXTENSION.into(), json!({"sequence": 99, "other": true}));
        Ok(Response::Stream(stream::iter([Ok(Event::new(None, Update::Message(message)))]).boxed()))
    }));
    let event = client.subscribe("t".into()).await.unwrap().try_next().await.unwrap().unwrap();
    assert_eq!(event.sequence, None);
    assert_eq!(json!(event.update)["message"]["metadata"], json!({WEAVE_EXTENSION: {"other": true}}));
}

#[tokio::test]
async fn the_callers_extensions_travel_beside_ours() {
    let client = client_of(server(|call, _| {
        assert!(call.extensions.activate("urn:theirs"));
        Ok(Response::Stream(stream::iter([Ok(event(7, TaskState::Completed))]).boxed()))
    }));
    let asked = Activation::requesting(["urn:theirs"]);
    let mut events = client.with_extensions(asked.clone()).subscribe("t".into()).await.unwrap();
    assert_eq!(events.try_next().await.unwrap().unwrap().sequence, Some(7));
    assert_eq!(asked.activated(), ["urn:theirs"]);
}

#[tokio::test]
async fn a_call_asks_for_trailers_and_names_a_port_apart_from_the_card() {
    let agent = Scripted::new(grpc_card(false), [grpc_answer(&framed(&[]), &[("grpc-status", "0")])]);
    agent.client().get_task(TaskId::from("t")).await.unwrap();
    assert_eq!(agent.headers("te"), ["trailers"]);
    let (request, _) = agent.seen.lock().remove(0);
    assert_eq!(request.uri(), "/lf.a2a.v1.A2AService/GetTask");
    assert_eq!(request.extensions().get(), Some(&InterfacePort(50051)));
}
