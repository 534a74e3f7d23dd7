use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use weave_a2a::{Error, ErrorKind, Message, Part, Reply, Response};

use crate::{dialects::joined, fixtures::*, limited::BINDINGS};

#[tokio::test]
async fn a_body_may_reach_the_limit_but_not_pass_it() {
    let request = rpc("ListTasks", json!({}));
    let server = accepting().max_body_bytes(request.len());
    assert_eq!(ask(&server, request.clone()).await.0, 200);
    let (status, answer) = ask(&server, request + " ").await;
    assert_eq!((status.as_u16(), &answer["error"]["data"][0]["reason"]), (413, &json!("BODY_TOO_LARGE")));
}

#[tokio::test]
async fn the_default_limit_is_four_mebibytes() {
    let (status, answer) = ask(&accepting(), vec![b' '; (4 << 20) + 1]).await;
    assert_eq!(status, 413);
    assert_eq!(answer["error"]["message"], "the body is over the limit of 4194304 bytes");
}

#[tokio::test(start_paused = true)]
async fn a_body_of_undeclared_length_is_refused_before_its_end() {
    let unfinished = stream::iter([Ok(vec![b' '; 101].into())]).chain(stream::pending());
    let response = accepting().max_body_bytes(100).respond((), post().body(body(unfinished)).unwrap()).await;
    assert_eq!(response.status(), 413);
}

#[tokio::test(start_paused = true)]
async fn a_trickling_body_is_refused_while_others_are_served() {
    let server = accepting().body_timeout(Duration::from_secs(5));
    let trickle = stream::repeat(()).then(|()| async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(" ".into())
    });
    let mut slow = Box::pin(server.respond((), post().body(body(trickle)).unwrap()));
    assert!(futures::poll!(&mut slow).is_pending());
    assert_eq!(ask(&server, rpc("ListTasks", json!({}))).await.0, 200);
    let (status, answer) = read(slow.await).await;
    assert_eq!((status.as_u16(), &answer["error"]["data"][0]["reason"]), (408, &json!("BODY_TOO_SLOW")));
}

#[tokio::test]
async fn a_body_that_breaks_off_is_not_acted_on() {
    let broken = stream::iter([Ok(rpc("ListTasks", json!({})).into()), Err("reset".into())]);
    let (_, answer) = read(accepting().respond((), post().body(body(broken)).unwrap()).await).await;
    assert_eq!(answer["error"]["code"], -32600);
}

#[tokio::test]
async fn too_many_values_are_refused_on_every_binding_but_not_the_same_as_text() {
    let reply =
        || server(|_, _| Ok(Response::Reply(Reply::Message(Message::agent("ok"))))).max_body_bytes(1 << 20);
    let zeros = |count| Value::from(vec![0; count]);
    let with_metadata = |count| {
        let mut message = Message::user("hi");
        message.metadata.insert("list".into(), zeros(count));
        message
    };
    let mut many_parts = Message::user("hi");
    many_parts.parts = vec![Part::from(""); 20_001];
    for &binding in BINDINGS {
        let client = joined(binding, reply());
        let flags = |count| json!({"list": vec![true; count]});
        for fits in [flags(131_000), format!("\\\"{}", "[,".repeat(400_000)).into()] {
            client.send_message(Message::user(fits)).await.unwrap();
        }
        client.send_message(with_metadata(19_000)).await.unwrap();
        for (message, cause) in [
            (Message::user(flags(132_000)), "over the limit of 131072 values"),
            (with_metadata(20_000), "over 20000 parts and metadata values"),
            (with_metadata(70_000), "65536 values outside data parts"),
            (many_parts.clone(), "over"),
        ] {
            let refusal = client.send_message(message).await.unwrap_err();
            assert!(
                refusal.kind() == ErrorKind::TooLarge && refusal.message().contains(cause),
                "{binding:?}: {refusal}"
            );
        }
    }
}

#[tokio::test]
async fn data_that_repeats_a_key_is_refused() {
    let message =
        json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"data": {"amount": 1, "AMOUNT": 9}}]});
    let request = rpc("SendMessage", json!({"message": message})).replace("AMOUNT", "amount");
    let in_v0_3 = request.replace("SendMessage", "message/send").replace("ROLE_USER", "user");
    for (version, request) in [("1.0", request), ("0.3", in_v0_3)] {
        let head = http::Request::post("/").header("content-type", "application/json");
        let (_, answer) =
            read(accepting().respond((), full(head.header("a2a-version", version), request)).await).await;
        assert!(answer["error"]["message"].as_str().unwrap().contains("repeats a key"), "{answer}");
    }
}

#[tokio::test]
async fn only_a_real_data_part_may_hold_many_values() {
    let look_alike = json!({"message": {"parts": [{"data": vec![0; 70_000]}]}});
    for request in [
        json!({"jsonrpc": "2.0", "id": look_alike, "method": "ListTasks"}).to_string(),
        rpc("CancelTask", json!({"id": "t", "metadata": look_alike})),
        rpc("Custom", look_alike.clone()),
    ] {
        assert_eq!(ask(&accepting().custom_methods(&["Custom"]), request).await.0, 413);
    }
}

/// Answers after a minute, unless the request is shed.
struct Slow;

#[weave_a2a::async_trait]
impl weave_a2a::Handler<()> for Slow {
    async fn handle(&self, call: weave_a2a::Call<()>, _: weave_a2a::Request) -> Result<Response, Error> {
        if call.is_shed {
            return Err(Error::overloaded());
        }
        tokio::time::sleep(Duration::from_secs(60)).await;
        Ok(Response::Empty)
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_request_with_no_turn_is_refused_unparsed_after_a_wait() {
    let (server, began) = (weave_a2a::Server::new(Slow).shed_load(|| true), tokio::time::Instant::now());
    // More than can have a turn in two seconds.
    let crowd = 1000 * std::thread::available_parallelism().unwrap().get();
    let crowd = futures::future::join_all((0..crowd).map(|_| ask(&server, rpc("ListTasks", json!({})))));
    let last = async {
        tokio::time::sleep(Duration::from_millis(1)).await;
        (ask(&server, "not JSON ".repeat(1000)).await.0, began.elapsed().as_secs())
    };
    let (crowd, last) = tokio::join!(crowd, last);
    assert_eq!(last, (http::StatusCode::TOO_MANY_REQUESTS, 2));
    assert!([200, 429].iter().all(|status| crowd.iter().any(|answer| answer.0 == *status)));
}
