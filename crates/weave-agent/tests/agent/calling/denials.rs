//! A callee's denial in its caller's audit log.

use serde_json::{Value, json};
use weave_a2a::{Call, Error, Handler, Request, Response, async_trait};
use weave_agent::{LocalListener, Proxy};

use super::foreign::serve;
use crate::world::{Member, World, ask, id, next, task, until};

/// Waits for that many, and gives them.
pub(crate) async fn denials(caller: &Member, count: usize) -> Vec<Value> {
    let all = || -> Vec<_> {
        caller.audit.everything().into_iter().filter(|record| record["event_type"] == "CALL_DENIED").collect()
    };
    until(async || all().len() >= count).await;
    all()
}

pub(crate) fn latest_refusal(callee: &Member) -> Value {
    let denial = callee.audit.records().into_iter().rfind(|record| record["decision"] == "deny");
    denial.unwrap()["decision_id"].take()
}

#[tokio::test]
async fn it_names_both_decisions_and_our_task() {
    let world = World::new();
    let (relay, worker) = (world.member("relay"), world.member("worker"));
    let _agents = (relay.serve().await, worker.serve().await);
    let alice = world.member("alice").outbound().client("relay").unwrap();
    worker.policy.deny_all();
    let ours = task(alice.send_message(ask("relay", json!("worker"))).await).id;

    let [record] = &*denials(&relay, 1).await else { panic!("more than one record") };
    let expected = json!({
        "caller_id": id("relay"), "callee_id": id("worker"), "operation": "SendStreamingMessage",
        "action": "whoami", "task_id": ours, "outcome": "denied", "callee_decision_id": latest_refusal(&worker),
    });
    assert_eq!((&record["details"], &record["chain"]), (&expected, &json!([id("alice")])));
    let allowed = relay.audit.records().into_iter().find(|record| record["direction"] == "outbound");
    assert_eq!(record["decision_id"], allowed.unwrap()["decision_id"]);
}

#[tokio::test]
async fn one_that_ends_a_stream_or_meets_a_proxy_is_recorded_and_our_own_is_not() {
    let world = World::new();
    let (alice, worker) = (world.member("alice"), world.member("worker"));
    let _agent = worker.serve().await;
    let client = alice.outbound().client("worker").unwrap();
    alice.policy.deny_all();
    client.send_message(ask("add", json!({}))).await.unwrap_err();
    alice.policy.allow_all();

    let mut events = client.send_streaming_message(ask("gated", json!(1))).await.unwrap();
    worker.policy.deny_all();
    while next(&mut events).await.unwrap().is_ok() {}
    let ended_by = latest_refusal(&worker);

    let listener = LocalListener::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
    let url = format!("http://{}/message:send?A2A-Version=1.0", listener.local_addr().unwrap());
    let _proxy = Proxy::new(client).serve(listener);
    let request = reqwest::Client::builder().no_proxy().build().unwrap().post(url);
    assert_eq!(request.json(&ask("echo", json!("hi"))).send().await.unwrap().status(), 403);

    let seen = |record: &Value| json!([record["details"]["action"], record["details"]["callee_decision_id"]]);
    let seen: Vec<_> = denials(&alice, 2).await.iter().map(seen).collect();
    assert_eq!(seen, [json!(["gated", ended_by]), json!(["echo", latest_refusal(&worker)])]);
}

struct Wordy;

#[async_trait]
impl Handler<()> for Wordy {
    async fn handle(&self, _: Call<()>, _: Request) -> Result<Response, Error> {
        Err(Error::denied("your input was: secret-detail", "x\n".repeat(400)))
    }
}

#[tokio::test]
async fn a_callee_cannot_fill_the_log_or_hide_anothers_denial() {
    let world = World::new();
    let (alice, worker) = (world.member("alice"), world.member("worker"));
    let _agents = (serve(&world, &world.member("wordy"), false, Wordy).await, worker.serve().await);
    worker.policy.deny_all();
    let outbound = alice.outbound();
    for target in ["wordy"; 70].into_iter().chain(["worker"]) {
        outbound.call::<_, Value>(target, "echo", "hi").await.unwrap_err();
    }
    let records = denials(&alice, 61).await;
    assert_eq!(records[60]["details"]["callee_id"], json!(id("worker")));
    assert_eq!(records[0]["details"]["callee_decision_id"], "x".repeat(64));
    assert!(!json!(records).to_string().contains("secret-detail"));
}
