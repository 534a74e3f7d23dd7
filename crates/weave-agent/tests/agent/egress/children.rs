//! The tasks that the upstream starts at a peer, which sees one caller behind them all.

use std::convert::identity;

use serde_json::{Value, json};
use weave_a2a::{TaskId, TaskState};
use weave_agent::{CHAIN_EXTENSION, Capability, Context};
use weave_authz::Verdict;

use super::{Rig, send};
use crate::world::{id, until};

const TASK_NOT_FOUND: i64 = -32001;

fn with(mut send: Value, member: &str, value: Value) -> Value {
    send["message"][member] = value;
    send
}

/// A task that waits for a name.
async fn greeting(rig: &Rig, headers: &[(&str, &str)]) -> Value {
    rig.call(headers, "SendMessage", send("greet", json!({}))).await.unwrap()["task"].take()
}

#[tokio::test]
async fn what_was_started_for_one_caller_is_not_there_for_another_or_for_a_call_with_no_token() {
    let rig = Rig::new(false).await;
    let (alice, bob) = (rig.job("alice", identity).await, rig.job("bob", identity).await);
    let owners: [&[_]; 3] = [&[alice.header()], &[bob.header()], &[]];
    for (owner, stranger) in [(0, 1), (1, 2), (2, 0)].map(|(owner, other)| (owners[owner], owners[other])) {
        let task = greeting(&rig, owner).await;
        let (task, context) = (&task["id"], &task["contextId"]);
        let answer = with(send("greet", json!("Ada")), "taskId", task.clone());
        for (method, params) in [
            ("GetTask", json!({"id": task})),
            ("CancelTask", json!({"id": task})),
            ("SubscribeToTask", json!({"id": task})),
            ("ListTaskPushNotificationConfigs", json!({"taskId": task})),
            ("SendMessage", answer.clone()),
            ("SendMessage", with(send("echo", json!("hi")), "referenceTaskIds", json!([task]))),
        ] {
            assert_eq!(
                rig.call(stranger, method, params).await.unwrap_err()["code"],
                TASK_NOT_FOUND,
                "{method}"
            );
        }
        let listed =
            async |headers| rig.call(headers, "ListTasks", json!({"contextId": context})).await.unwrap();
        let (own, other) = (listed(owner).await, listed(stranger).await);
        assert_eq!(
            (&own["tasks"][0]["id"], &other["tasks"], &other["totalSize"]),
            (task, &json!([]), &json!(0))
        );

        let joining = with(send("echo", json!("hi")), "contextId", context.clone());
        let refusal = rig.call(stranger, "SendMessage", joining.clone()).await.unwrap_err();
        assert!(refusal.to_string().contains("in use for another caller"), "{refusal}");
        rig.call(owner, "SendMessage", joining).await.unwrap();
        let done = rig.call(owner, "SendMessage", answer).await.unwrap();
        assert_eq!(done["task"]["artifacts"][0]["parts"][0]["text"], "Hello, Ada");
    }
}

#[tokio::test]
async fn one_idempotency_key_gives_each_caller_a_task_of_its_own() {
    let rig = Rig::new(false).await;
    // The peer keeps keys apart by origin, and these two have the same.
    let direct = rig.job("alice", identity).await;
    let relay = rig.world.member("relay");
    let pass_on = Capability::new("pass", |ctx: Context, text: String| async move {
        Ok(ctx.call::<_, Value>("sidecar", "work", &text).await?)
    });
    let _relay = relay.start(relay.builder().capability(pass_on)).await;
    tokio::spawn(rig.world.member("alice").outbound().call::<_, Value>("relay", "pass", "go").into_future());
    let relayed = rig.next_job().await;
    let task = async |token| greeting(&rig, &[token, ("idempotency-key", "k")]).await["id"].take();
    let first = task(direct.header()).await;
    assert_eq!(task(direct.header()).await, first);
    assert_ne!(task(relayed.header()).await, first);
}

#[tokio::test]
async fn a_callers_later_task_reaches_an_earlier_child_only_within_its_own_rights() {
    let rig = Rig::new(true).await;
    let (first, second) = (rig.job("alice", identity).await, rig.job("alice", identity).await);
    let narrow = rig.job("alice", |call| call.only(["echo"])).await;
    let get = json!({"id": greeting(&rig, &[first.header()]).await["id"]});

    rig.call(&[second.header()], "GetTask", get.clone()).await.unwrap();
    let judged =
        rig.sidecar.policy.asked().into_iter().rfind(|input| input["operation"] == "GetTask").unwrap();
    assert_eq!((&judged["action"], &judged["chain"]), (&json!("greet"), &json!([id("alice")])));
    let refusal = rig.call(&[narrow.header()], "GetTask", get).await.unwrap_err();
    assert!(refusal.to_string().contains("does not allow this capability"), "{refusal}");
}

#[tokio::test]
async fn a_message_that_poses_as_a_renewal_is_judged_by_what_it_says() {
    let rig = Rig::new(false).await;
    let task = greeting(&rig, &[]).await["id"].take();
    rig.sidecar.policy.set(|input| match input.arguments() {
        Some(text) if text == "secret" => Verdict::denied().with_reason("no secrets"),
        _ => Verdict::allow(),
    });
    let answer = with(send("greet", json!("secret")), "taskId", task);
    let posing = with(answer, "metadata", json!({CHAIN_EXTENSION: {"renewal": true}}));
    assert_eq!(rig.call(&[], "SendMessage", posing).await.unwrap_err()["message"], "no secrets");
}

#[tokio::test]
async fn a_parents_end_cuts_its_streams_and_cancels_only_the_children_that_are_still_open() {
    let rig = Rig::new(true).await;
    let bob = rig.world.member("bob");
    let (parent, job) = rig.plain_job(&bob).await;
    let stream =
        async |send| rig.request(&[job.header()], "SendStreamingMessage", send).send().await.unwrap();
    let finished = stream(send("echo", json!("hi"))).await.text().await.unwrap();
    assert!(finished.contains("TASK_STATE_COMPLETED"), "{finished}");
    let mut open = stream(send("gated", json!(1))).await;
    open.chunk().await.unwrap().unwrap();
    let listed = rig.call(&[job.header()], "ListTasks", json!({})).await;
    let child = TaskId::from(listed.unwrap()["tasks"][0]["id"].as_str().unwrap());

    bob.outbound().client("sidecar").unwrap().cancel_task(parent).await.unwrap();
    open.text().await.unwrap();
    let peer = rig.sidecar.outbound().client("peer").unwrap();
    until(async || peer.get_task(child.clone()).await.unwrap().status.state == TaskState::Canceled).await;
    let cancels = rig.peer.policy.asked().into_iter().filter(|input| input["operation"] == "CancelTask");
    assert_eq!(cancels.map(|input| input["action"].clone()).collect::<Vec<_>>(), ["gated"]);
}

#[tokio::test]
async fn pages_at_the_egress_tell_nothing_of_another_callers_tasks() {
    let rig = Rig::new(false).await;
    let (alice, bob) = (rig.job("alice", identity).await, rig.job("bob", identity).await);
    let (mut hers, mut his) = (Vec::new(), Vec::new());
    for is_hers in [false, true, false, false, true, true, false, false] {
        let (job, ids) = if is_hers { (&alice, &mut hers) } else { (&bob, &mut his) };
        ids.insert(0, greeting(&rig, &[job.header()]).await["id"].take());
    }

    let mut token = json!("");
    for expected in hers.chunks(2) {
        let params = json!({"pageSize": 2, "pageToken": token});
        let mut page = rig.call(&[alice.header()], "ListTasks", params).await.unwrap();
        assert!(page["tasks"].as_array().unwrap().iter().map(|task| &task["id"]).eq(expected), "{page}");
        assert!(his.iter().all(|id| !page.to_string().contains(id.as_str().unwrap())), "{page}");
        assert_eq!(page["totalSize"], 3);
        token = page["nextPageToken"].take();
    }
    assert_eq!(token, "");
}

#[tokio::test]
async fn ended_children_do_not_fill_the_records_or_push_out_an_open_one() {
    let rig = Rig::with_records(true, weave_tasks::MemoryRecords::new(16 << 10)).await;
    let alice = rig.job("alice", identity).await;
    let waiting = greeting(&rig, &[alice.header()]).await;
    for _ in 0..100 {
        rig.call(&[alice.header()], "SendMessage", send("echo", json!("hi"))).await.unwrap();
    }
    rig.call(&[alice.header()], "GetTask", json!({"id": waiting["id"]})).await.unwrap();
}
