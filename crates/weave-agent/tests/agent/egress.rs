//! The calls of a sidecar's upstream: their chain, their tokens and whose their tasks are.

mod budget;
mod cancels;
mod children;
mod demands;
mod erasure;
mod outliving;
mod rig;
mod shop;
mod trace;

use std::{convert::identity, time::Duration};

use serde_json::{Value, json};
use weave_a2a::{Message, SendMessage, TaskState, Timestamp};
use weave_agent::{LocalListener, awaits_renewal};
use weave_authz::{Direction, Verdict};

use self::rig::{Job, Rig};
use crate::world::{ask, id, until};

fn send(capability: &str, input: Value) -> Value {
    json!(ask(capability, input))
}

/// What the peer learns of a call with these headers, or why it was refused.
async fn inspect(rig: &Rig, headers: &[(&str, &str)]) -> Result<Value, String> {
    let answer = rig.call(headers, "SendMessage", send("inspect", json!({}))).await;
    let answer = answer.map_err(|error| error["message"].as_str().unwrap().to_owned())?;
    Ok(answer["task"]["artifacts"][0]["parts"][0]["data"].clone())
}

#[tokio::test]
async fn a_call_keeps_the_chain_only_with_its_token_and_always_passes_outbound_policy() {
    let rig = Rig::new(false).await;
    let signed = rig.job("alice", identity).await;
    let (_, plain) = rig.plain_job(&rig.world.member("bob")).await;
    let seen = |chain: Value, by: Value| Ok(json!({"chain": chain, "attested_by": by, "budget": null}));

    assert_eq!(inspect(&rig, &[]).await, seen(json!([]), Value::Null));
    assert_eq!(inspect(&rig, &[signed.header()]).await, seen(json!([id("alice")]), Value::Null));
    assert_eq!(inspect(&rig, &[plain.header()]).await, seen(json!([id("bob")]), json!(id("sidecar"))));
    assert_eq!(rig.peer.policy.last()["caller_spiffe_id"], json!(id("sidecar")));

    rig.sidecar.policy.set(|input| match input.direction() {
        Direction::Outbound if !input.chain().contains(&id("bob")) => {
            Verdict::denied().with_reason("only for bob")
        }
        _ => Verdict::allow(),
    });
    let asked = rig.peer.policy.asked().len();
    assert_eq!(inspect(&rig, &[]).await.unwrap_err(), "only for bob");
    assert_eq!(inspect(&rig, &[signed.header()]).await.unwrap_err(), "only for bob");
    assert_eq!(rig.peer.policy.asked().len(), asked);
    inspect(&rig, &[plain.header()]).await.unwrap();
}

#[tokio::test]
async fn a_bad_token_or_one_whose_task_has_ended_is_refused_and_audited_and_never_ignored() {
    let (rig, elsewhere) = (Rig::new(false).await, Rig::new(false).await);
    let bob = rig.world.member("bob");
    let (alices, foreign) = (rig.job("alice", identity).await, elsewhere.job("alice", identity).await);
    let ((completed, done), (canceled, bobs)) = (rig.plain_job(&bob).await, rig.plain_job(&bob).await);
    let spliced = [bobs.token.split_once('.').unwrap().0, alices.token.split_once('.').unwrap().1].join(".");

    let refuses = async |token: &str| {
        let response = rig.request(&[("x-weave-token", token)], "SendMessage", send("echo", json!("hi")));
        let response = response.send().await.unwrap();
        assert_eq!(response.status(), 403, "{token}");
        let (body, records) = (response.text().await.unwrap(), rig.sidecar.audit.records());
        let denial = records.iter().rfind(|record| record["decision"] == "deny").unwrap();
        assert!(
            body.contains("not that of a running task")
                && body.contains(denial["decision_id"].as_str().unwrap())
        );
    };
    for token in ["", ".", "guess", &alices.token[1..], &spliced, &foreign.token] {
        refuses(token).await;
    }
    assert!(inspect(&rig, &[alices.header(), bobs.header()]).await.unwrap_err().contains("more than one"));

    let (client, ended) = (bob.outbound().client("sidecar").unwrap(), done.token.clone());
    client.cancel_task(canceled).await.unwrap();
    refuses(&bobs.token).await;
    drop(done);
    until(async || client.get_task(completed.clone()).await.unwrap().status.state == TaskState::Completed)
        .await;
    refuses(&ended).await;

    assert_eq!(rig.peer.policy.asked(), [] as [Value; 0]);
    assert!(!json!(rig.sidecar.audit.records()).to_string().contains(&ended));
}

#[tokio::test]
async fn a_token_rests_while_its_task_waits_for_input() {
    let rig = Rig::new(true).await;
    let bob = rig.world.member("bob");
    let (task, Job { token, ask, .. }) = rig.plain_job(&bob).await;
    let (client, headers) = (bob.outbound().client("sidecar").unwrap(), [("x-weave-token", &*token)]);
    ask.send(()).unwrap();
    until(async || client.get_task(task.clone()).await.unwrap().status.state == TaskState::InputRequired)
        .await;
    assert!(inspect(&rig, &headers).await.unwrap_err().contains("running task"));

    let answer = SendMessage::from(Message::user("go on").with_task(task));
    client.send_message(answer.returning_immediately()).await.unwrap();
    let _working = rig.next_job().await;
    assert_eq!(inspect(&rig, &headers).await.unwrap()["chain"], json!([id("bob")]));
}

#[tokio::test]
async fn by_default_a_call_without_a_token_may_read_only_the_public_card() {
    let rig = Rig::new(true).await;
    assert!(inspect(&rig, &[]).await.unwrap_err().contains("require_token"));
    assert!(rig.call(&[], "ListTasks", json!({})).await.unwrap_err().to_string().contains("require_token"));
    assert_eq!(rig.peer.policy.asked(), [] as [Value; 0]);
    assert_eq!(
        rig.http.get(format!("{}/peer/.well-known/agent-card.json", rig.url)).send().await.unwrap().status(),
        200
    );
    inspect(&rig, &[rig.job("alice", identity).await.header()]).await.unwrap();
}

#[tokio::test]
async fn narrowed_capabilities_depth_and_the_deadline_hold_beyond_the_upstream() {
    let rig = Rig::new(true).await;
    let narrow = rig.job("alice", |call| call.only(["echo"])).await;
    assert!(inspect(&rig, &[narrow.header()]).await.unwrap_err().contains("does not allow this capability"));
    let last = rig.job("alice", |call| call.depth(0)).await;
    assert!(inspect(&rig, &[last.header()]).await.unwrap_err().contains("depth limit"));
    assert_eq!(rig.peer.policy.asked(), [] as [Value; 0]);
    rig.call(&[narrow.header()], "SendMessage", send("echo", json!("hi"))).await.unwrap();

    // A blocking call never shows its task, so only the link's deadline can end this one.
    let hurried =
        rig.job("alice", |call| call.deadline(Timestamp::now().after(Duration::from_secs(8)))).await;
    rig.call(&[hurried.header()], "SendMessage", send("gated", json!(1))).await.ok();
    let peer = rig.sidecar.outbound().client("peer").unwrap();
    let latest = async || peer.list_tasks(Default::default()).await.unwrap().tasks.remove(0).status;
    until(async || latest().await.text().contains("deadline")).await;
    until(async || inspect(&rig, &[hurried.header()]).await.is_err_and(|why| why.contains("running task")))
        .await;
}

#[tokio::test]
async fn a_call_under_an_expired_chain_waits_until_the_caller_renews_it() {
    let rig = Rig::new(true).await;
    let bob = rig.world.member("bob");
    let renew = |seconds| {
        bob.provider.set(rig.world.ca.credentials(&id("bob"), Duration::from_secs(seconds)).unwrap())
    };
    renew(8);
    let expiry = bob.identity.svid().unwrap().expires_at();
    let (task, job) = rig.plain_job(&bob).await;
    renew(3600);
    until(async || std::time::SystemTime::now() > expiry).await;

    let renewing = async {
        let client = bob.outbound().client("sidecar").unwrap();
        until(async || awaits_renewal(&client.get_task(task.clone()).await.unwrap().status)).await;
        assert_eq!(rig.peer.policy.asked(), [] as [Value; 0]);
        let message = Message::user("still here").with_task(task.clone());
        let send = json!({"message": message, "configuration": {"returnImmediately": true}});
        bob.post("sidecar", "SendMessage", send, &[]).await;
    };
    let headers = [job.header()];
    let (seen, ()) = tokio::join!(inspect(&rig, &headers), renewing);
    assert_eq!(seen.unwrap()["chain"], json!([id("bob")]));
}

#[tokio::test]
async fn each_peer_has_a_path_with_its_card_and_every_json_binding() {
    let rig = Rig::new(false).await;
    let get = async |path: &str| rig.http.get(format!("{}{path}", rig.url)).send().await.unwrap();
    let card: Value = get("/peer/.well-known/agent-card.json").await.json().await.unwrap();
    let urls: Vec<_> =
        card["supportedInterfaces"].as_array().unwrap().iter().map(|offer| &offer["url"]).collect();
    assert_eq!(json!(urls), json!(["/peer/", "/peer", "/peer/"].map(|path| format!("{}{path}", rig.url))));

    let rest = rig.http.post(format!("{}/peer/message:send?A2A-Version=1.0", rig.url));
    let answer: Value = rest.json(&send("echo", json!("rest"))).send().await.unwrap().json().await.unwrap();
    assert_eq!(answer["task"]["artifacts"][0]["parts"][0]["text"], "rest");
    let message = json!({"kind": "message", "messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "old"}]});
    let old = json!({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}});
    let answer = rig.http.post(format!("{}/peer/", rig.url)).json(&old).send().await.unwrap();
    assert_eq!(answer.json::<Value>().await.unwrap()["result"]["artifacts"][0]["parts"][0]["text"], "old");

    for path in ["/", "/.well-known/agent-card.json", "//peer", "/a%20b/tasks"] {
        let response = get(path).await;
        assert_eq!(response.status(), 404, "{path}");
        assert!(response.text().await.unwrap().contains("name of a peer"), "{path}");
    }
    assert_eq!(get("/nobody/.well-known/agent-card.json").await.status(), 502);
}

#[tokio::test]
async fn neither_a_web_page_nor_another_machine_can_borrow_the_identity() {
    let rig = Rig::new(false).await;
    for header in
        [("origin", "http://page.example"), ("host", "rebound.example"), ("sec-fetch-site", "cross-site")]
    {
        let response = rig.request(&[header], "SendMessage", send("echo", json!("hi"))).send().await.unwrap();
        assert_eq!(response.status(), 403, "{header:?}");
    }
    assert_eq!(rig.peer.policy.asked(), [] as [Value; 0]);
    let refusal = LocalListener::bind(([0, 0, 0, 0], 0).into()).await.unwrap_err();
    assert!(refusal.to_string().contains("loopback"));
}
