//! A conversation in AgentVault's dialect, whose client subscribes anew after each message.

use bytes::Bytes;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use weave_a2a::TaskId;
use weave_agent::{Capability, Context};
use weave_transport::{Repeat, ResponseBody, Transport};

use crate::world::{PATIENCE, World, id, until};

pub(crate) async fn post(caller: &Transport, method: &str, params: Value) -> http::Response<ResponseBody> {
    let body =
        Bytes::from(json!({"jsonrpc": "2.0", "id": "1", "method": method, "params": params}).to_string());
    let request = http::Request::post("/a2a").header("content-type", "application/json").body(body).unwrap();
    caller.send(&id("worker"), request, Repeat::Unsafe).await.unwrap()
}

async fn say(caller: &Transport, task: Option<&TaskId>, text: &str) -> TaskId {
    let message = json!({"role": "user", "parts": [{"type": "text", "content": text}]});
    let body = post(caller, "tasks/send", json!({"id": task, "message": message})).await.collect().await;
    let answer: Value = serde_json::from_slice(&body.unwrap().to_bytes()).unwrap();
    answer["result"]["id"].as_str().unwrap().into()
}

/// What a new subscription shows, up to the event that holds `last`.
async fn hear(caller: &Transport, task: &TaskId, last: &str) -> String {
    let mut events = post(caller, "tasks/sendSubscribe", json!({"id": task})).await;
    let mut heard = String::new();
    while !heard.contains(last) {
        let frame = events.frame().await.unwrap().unwrap();
        heard += str::from_utf8(frame.data_ref().unwrap()).unwrap();
    }
    heard
}

#[tokio::test]
async fn a_subscription_to_a_working_chat_replays_the_latest_reply_and_no_earlier_one() {
    let world = World::new();
    let (worker, alice) = (world.member("worker"), world.member("alice"));
    let chat = Capability::new("chat", |ctx: Context, mut text: String| async move {
        while text != "bye" {
            ctx.progress(format!("you said {text}")).await?;
            text = ctx.next_message().await?.text();
        }
        Ok(())
    });
    let _agent = worker.start(worker.builder().capability(chat).agentvault(true)).await;
    let (caller, reader) = (alice.transport(), alice.outbound().client("worker").unwrap());

    let mut task = None;
    for text in ["one", "two", "three"] {
        let reply = format!("you said {text}");
        let id = say(&caller, task.as_ref(), text).await;
        until(async || reader.get_task(id.clone()).await.unwrap().status.text() == reply).await;
        let heard = tokio::time::timeout(PATIENCE, hear(&caller, &id, &reply)).await.unwrap();
        assert_eq!(heard.matches("you said").count(), 1, "{heard}");
        task = Some(id);
    }
}
