use std::{fs, os::unix::fs::PermissionsExt};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::{Request, StatusCode, request::Builder};
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixListener, UnixStream},
    time::timeout,
};
use weave::a2a::{Binding, CARD_PATH, ErrorKind, Event, Extension, Message, TaskState};

use crate::{
    fixture::{PATIENCE, PLANNER, Stamp, World},
    plain::{Proxy, json_of, send_http1, send_http2},
};

const ANY_PORT: &str = "127.0.0.1:0";

fn card_request(host: &str) -> Request<String> {
    Request::get(CARD_PATH).header("host", host).body(String::new()).unwrap()
}

fn echo(request: Builder) -> Request<String> {
    let message = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}], "metadata": {"skillId": "echo"}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
    let request =
        request.method("POST").header("content-type", "application/json").header("a2a-version", "1.0");
    request.body(call.to_string()).unwrap()
}

#[tokio::test]
async fn a_plain_client_calls_as_the_configs_identity_and_both_ends_audit_it() {
    let world = World::new().await;
    let proxy = Proxy::start(&world, ANY_PORT, &[]).await;
    let answer = proxy.send(echo(Request::builder().header("host", proxy.address().to_string()))).await;
    assert_eq!(json_of(&answer)["result"]["task"]["artifacts"][0]["parts"][0]["text"], "hi");
    assert!(world.audit_log("planner").contains("outbound"));
    assert!(world.audit_log("worker").contains(PLANNER));
}

#[tokio::test]
async fn every_binding_streams_through_and_keeps_denials() {
    let world = World::new().await;
    let proxy = Proxy::start(&world, ANY_PORT, &["--card-bindings", "grpc,jsonrpc,rest,jsonrpc-0.3"]).await;
    let card = json_of(&proxy.send(card_request(&proxy.address().to_string())).await);
    assert_eq!(card["supportedInterfaces"][0]["url"], proxy.address().to_string());
    for binding in [Binding::JsonRpc, Binding::Rest, Binding::Grpc, Binding::JsonRpcV0_3] {
        let client = proxy.client(binding);
        let events =
            client.send_streaming_message(Message::user(json!({})).with_skill("count")).await.unwrap();
        let events: Vec<Event> = events.try_collect().await.unwrap();
        assert_eq!(events.last().unwrap().update.state(), Some(TaskState::Completed), "{binding:?}");

        let secret = Message::user(json!({"secret": "stays here"})).with_skill("mirror");
        let denial = client.send_message(secret).await.unwrap_err();
        assert_eq!(denial.kind(), ErrorKind::PermissionDenied, "{binding:?}");
        assert!(world.audit_log("planner").contains(denial.decision_id().unwrap()));
    }
    assert!(!world.audit_log("worker").contains("mirror"));
}

#[tokio::test]
async fn idempotency_keys_and_event_ids_pass() {
    let world = World::new().await;
    let proxy = Proxy::start(&world, ANY_PORT, &[]).await;
    let client = proxy.client(Binding::JsonRpc).with_idempotency_key("once");
    let count = Message::user(json!({})).with_skill("count");
    let events = client.send_streaming_message(count.clone()).await.unwrap();
    let events: Vec<Event> = events.try_collect().await.unwrap();
    let task = client.send_message(count).await.unwrap().into_task().unwrap().id;
    assert_eq!(events[0].update.task_id(), Some(&task));

    let rest = client.subscribe_after(task, events[1].sequence.unwrap()).await.unwrap();
    assert_eq!(rest.try_collect::<Vec<_>>().await.unwrap(), events[2..]);
}

#[tokio::test]
async fn extensions_are_asked_of_the_agent_and_its_answer_comes_back() {
    let world = World::new().await;
    let proxy = Proxy::start(&world, ANY_PORT, &[]).await;
    let request = Request::builder()
        .header("host", proxy.address().to_string())
        .header("a2a-extensions", format!("urn:example:unknown, {}", Stamp::URI));
    assert_eq!(proxy.send(echo(request)).await.headers()["a2a-extensions"], Stamp::URI);
}

#[tokio::test]
async fn cards_describe_the_proxy_by_the_name_that_the_client_used() {
    let world = World::new().await;
    let proxy = Proxy::start(&world, "localhost:0", &[]).await;
    let host = format!("localhost:{}", proxy.address().port());
    let extended = Request::get("/extendedAgentCard").header("host", &host).header("a2a-version", "1.0");
    for request in [card_request(&host), extended.body(String::new()).unwrap()] {
        let card = json_of(&proxy.send(request).await);
        assert_eq!(
            card["supportedInterfaces"],
            json!([
                {"url": format!("http://{host}/"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
                {"url": format!("http://{host}"), "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"},
                {"url": format!("http://{host}/"), "protocolBinding": "JSONRPC", "protocolVersion": "0.3"},
            ])
        );
        for member in ["securitySchemes", "securityRequirements", "signatures", "url"] {
            assert_eq!(card.get(member), None, "{member}");
        }
    }
}

#[tokio::test]
async fn the_older_cards_are_served_on_request() {
    let world = World::new().await;
    let proxy = Proxy::start(&world, ANY_PORT, &["--v0-3-card", "--agentvault"]).await;
    let host = format!("localhost:{}", proxy.address().port());
    assert_eq!(json_of(&proxy.send(card_request(&host)).await)["url"], format!("http://{host}/"));
    let request = Request::get("/agent-card.json").header("host", &host).body(String::new()).unwrap();
    assert_eq!(json_of(&proxy.send(request).await)["url"], format!("http://{host}/a2a"));
}

#[tokio::test]
async fn a_web_page_is_refused_before_anything_is_forwarded() {
    let world = World::new().await;
    let proxy = Proxy::start(&world, ANY_PORT, &[]).await;
    let (own, port) = (proxy.address().to_string(), proxy.address().port());
    let with_host = |host: &str| Request::builder().header("host", host);
    let refused = [
        Request::builder(),
        with_host(&format!("rebound.example:{port}")),
        with_host(&format!("localhost.rebound.example:{port}")),
        with_host(&format!("127.0.0.1.rebound.example:{port}")),
        with_host(&format!("user@localhost:{port}")),
        with_host(&format!("0.0.0.0:{port}")),
        with_host("localhost"),
        with_host("localhost:1"),
        with_host(&own).header("host", "rebound.example"),
        with_host(&own).uri("http://rebound.example/"),
        with_host(&own).header("origin", "http://page.example"),
        with_host(&own).header("origin", "http://127.0.0.1:1"),
        with_host(&own).header("origin", "null"),
        with_host(&own).header("sec-fetch-site", "cross-site"),
        with_host(&own).header("sec-fetch-site", "same-site"),
    ];
    for request in refused.map(echo) {
        let shown = format!("{:?}", request.headers());
        let response = proxy.send(request).await;
        assert_eq!(response.status(), StatusCode::FORBIDDEN, "{shown}");
        assert!(response.headers().keys().all(|name| !name.as_str().starts_with("access-control")));
    }
    let by_authority = echo(Request::builder().uri(format!("http://rebound.example:{port}/")));
    assert_eq!(
        send_http2(proxy.address(), by_authority.map(Bytes::from)).await.status(),
        StatusCode::FORBIDDEN
    );
    assert_eq!((world.audit_log("planner"), world.audit_log("worker")), Default::default());

    let own_page = with_host(&own).header("origin", &proxy.url).header("sec-fetch-site", "same-origin");
    for request in [own_page, with_host(&format!("[::1]:{port}")), with_host(&format!("LocalHost:{port}"))] {
        assert_eq!(proxy.send(echo(request)).await.status(), StatusCode::OK);
    }
}

#[tokio::test]
async fn an_address_that_is_not_loopback_is_refused_before_the_config_is_read() {
    for address in
        ["0.0.0.0:0", "[::]:0", "192.0.2.1:0", "host.example:0", "http://127.0.0.1:0", "8080", "unix:"]
    {
        let mut command = crate::fixture::weave(&["proxy", "--listen", address, "worker"]);
        crate::fixture::run(&mut command).await.exits(2).says("for '--listen <ADDRESS>'");
    }
}

#[tokio::test]
async fn a_unix_socket_is_private_takes_a_dead_ones_place_and_is_removed_on_exit() {
    let world = World::new().await;
    let path = world.dir.path().join("proxy.sock");
    drop(UnixListener::bind(&path).unwrap());
    for (listen, signal) in [("unix:proxy.sock", Signal::TERM), (path.to_str().unwrap(), Signal::INT)] {
        let proxy = Proxy::start(&world, listen, &[]).await;
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        for (host, status) in [("localhost", StatusCode::OK), ("rebound.example", StatusCode::FORBIDDEN)] {
            let stream = UnixStream::connect(&path).await.unwrap();
            assert_eq!(
                send_http1(stream, echo(Request::builder().header("host", host))).await.status(),
                status
            );
        }
        proxy.stop(signal).await.exits(0);
        assert!(!path.exists());
    }
}

#[tokio::test]
async fn a_file_or_a_live_socket_is_never_replaced() {
    let world = World::new().await;
    let file = world.write("notes", "mine");
    let live = world.dir.path().join("live");
    let _listener = UnixListener::bind(&live).unwrap();
    for listen in ["unix:notes", "unix:live"] {
        world.run(&["proxy", "--listen", listen, "worker"]).await.exits(2).says("cannot listen");
    }
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
    UnixStream::connect(live).await.unwrap();
}

#[tokio::test]
async fn a_signal_ends_the_proxy_though_a_stream_is_open() {
    let world = World::new().await;
    let proxy = Proxy::start(&world, ANY_PORT, &[]).await;
    let hang = Message::user(json!({})).with_skill("hang");
    let mut events = proxy.client(Binding::JsonRpc).send_streaming_message(hang).await.unwrap();
    events.next().await.unwrap().unwrap();
    proxy.stop(Signal::TERM).await.exits(0);
}

#[tokio::test]
async fn a_client_that_never_finishes_its_headers_loses_its_connection() {
    let world = World::new().await;
    let proxy = Proxy::start(&world, ANY_PORT, &[]).await;
    let mut stalled = Vec::new();
    for start in ["", "GET / HTTP/1.1\r\n"] {
        let mut stream = TcpStream::connect(proxy.address()).await.unwrap();
        stream.write_all(start.as_bytes()).await.unwrap();
        stalled.push(stream);
    }
    for mut stream in stalled {
        timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    }
}
