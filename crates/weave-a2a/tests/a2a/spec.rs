//! Rules of the specification that its conformance kit does not try.

use bytes::Bytes;
use serde_json::json;
use weave_a2a::*;

use crate::fixtures::*;

/// Names its card after the version that was asked for, if it has that version.
struct Versioned(&'static [&'static str]);

#[async_trait]
impl HttpClient for Versioned {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Step {
        let version = request.headers().get("a2a-version").map_or("0.3", |version| version.to_str().unwrap());
        let mut card = card(false);
        card["name"] = version.into();
        json_answer(if self.0.contains(&version) { 200 } else { 400 }, &card.to_string())
    }
}

#[tokio::test]
async fn the_card_is_asked_for_in_1_0_and_then_in_no_version() {
    for versions in [&["1.0", "0.3"][..], &["1.0"], &["0.3"]] {
        let client = Client::new(Remote::new(Versioned(versions), RemoteSettings::default()));
        assert_eq!(client.card().await.unwrap().name, versions[0]);
    }
}

#[cfg(feature = "grpc")]
#[tokio::test]
async fn grpc_on_the_port_that_https_implies_is_not_served_apart() {
    let mut card = card(false);
    let grpc = AgentInterface::new("agent.test:443", "GRPC", "1.0");
    card["supportedInterfaces"].as_array_mut().unwrap().insert(0, json!(grpc));
    let agent = Scripted::new(card, []);
    agent.client().get_task(TaskId::from("t")).await.unwrap_err();
    let (request, _) = agent.seen.lock().remove(0);
    assert_eq!(request.uri(), "/lf.a2a.v1.A2AService/GetTask");
    assert_eq!(request.extensions().get::<InterfacePort>(), None);
}

#[tokio::test]
async fn a_reason_of_another_domain_does_not_change_an_error() {
    let info = |reason, domain| json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": domain});
    let details = [
        info("TASK_NOT_FOUND", "a2a-protocol.org"),
        info("NEW", "a2a-protocol.org"),
        info("UNAVAILABLE", "vendor.test"),
    ];
    let answer =
        json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32603, "message": "no", "data": details}});
    let agent = Scripted::new(card(false), [json_answer(200, &answer.to_string())]);
    assert_eq!(agent.client().get_task(TaskId::from("t")).await.unwrap_err().kind(), ErrorKind::TaskNotFound);
}

#[tokio::test]
async fn the_extended_card_stays_out_of_shared_caches() {
    let server = server(|_, _| Ok(Response::Card(serde_json::from_value(card(false)).unwrap())));
    let request = http::Request::get("/extendedAgentCard").header("a2a-version", "1.0");
    assert_eq!(server.respond((), full(request, "")).await.headers()["cache-control"], "private, no-cache");
}

#[test]
fn task_ids_sort_by_time_and_differ_within_a_millisecond() {
    let at = |millis| TaskId::generate_at(Timestamp::from_unix_millis(millis));
    let ids = [0, 255, 256, 1_800_000_000_000, 1_800_000_000_001].map(at);
    assert!(ids.is_sorted_by_key(TaskId::as_str));
    assert_ne!(at(1), at(1));
}
