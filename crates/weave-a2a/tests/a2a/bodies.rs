use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::json;

use crate::fixtures::*;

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
