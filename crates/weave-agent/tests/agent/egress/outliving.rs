//! Children that go on through their parent's end, the sidecar's restart and the callee's outage.

use serde_json::{Value, json};
use weave_a2a::{
    Call, Handler, Request, Task, TaskId,
    TaskState::{AuthRequired, Canceled, Completed, Failed, Working},
    Update,
};
use weave_authz::Verdict;
use weave_guard::jws;
use weave_tasks::{Records, awaits_person, records::Record};

use super::{
    rig::Job,
    send,
    shop::{Events, Shop},
};
use crate::{
    calling::{
        denials::{denials, latest_refusal},
        foreign::{Endless, serve},
        line::Link,
    },
    world::{id, until},
};

const DETACH: (&str, &str) = ("x-weave-detach", "true");

fn refund() -> Value {
    send("deploy", json!({"order": "A-17"}))
}

async fn waiting_refund(shop: &Shop, headers: &[(&str, &str)]) -> Events {
    let mut events = shop.stream(headers, "SendStreamingMessage", refund()).await;
    events.until("TASK_STATE_AUTH_REQUIRED").await;
    events
}

/// Approves the refund, and reads its outcome as a later task of alice's.
async fn is_paid(shop: &mut Shop, refund: Value) {
    shop.line.approve().await;
    shop.line.child_is(Completed).await;
    let (_, later) = shop.job("alice").await;
    let answer = shop.call(&[later.header()], "GetTask", refund).await;
    assert_eq!(answer["result"]["artifacts"][0]["parts"][0]["data"], true, "{answer}");
    assert_eq!(shop.tries("CancelTask"), 0);
}

#[track_caller]
fn assert_whole(numbers: Vec<u64>) {
    assert!(numbers.len() > 2 && numbers.iter().copied().eq(1..=numbers.len() as u64), "{numbers:?}");
}

#[tokio::test]
async fn a_clean_stop_cancels_no_child_though_the_upstream_gives_up_its_task() {
    let mut shop = Shop::open().await;
    let (parent, job) = shop.job("alice").await;
    let mut events = waiting_refund(&shop, &[job.header()]).await;
    shop.restart().await;
    events.until_end().await;
    drop(job);
    assert_eq!(shop.line.ended(&parent).await.status.state, Failed);
    is_paid(&mut shop, events.task()).await;
}

#[tokio::test]
async fn after_a_restart_the_upstream_picks_its_stream_up_where_it_broke() {
    let mut shop = Shop::open().await;
    let (_, job) = shop.job("alice").await;
    let mut before = waiting_refund(&shop, &[job.header()]).await;
    shop.restart().await;
    before.until_end().await;
    shop.line.approve().await;

    let last = before.numbers().pop().unwrap().to_string();
    let mut after =
        shop.stream(&[job.header(), ("last-event-id", &last)], "SubscribeToTask", before.task()).await;
    after.until("TASK_STATE_COMPLETED").await;
    assert_whole([before.numbers(), after.numbers()].concat());
}

#[tokio::test]
async fn after_a_restart_a_cancel_still_reaches_a_child_and_so_does_the_end_of_a_task_that_took_it_up() {
    let mut shop = Shop::open().await;
    let ((canceled, first), (_, second)) = (shop.job("alice").await, shop.job("alice").await);
    waiting_refund(&shop, &[first.header()]).await;
    let taken_up = waiting_refund(&shop, &[second.header()]).await.task();
    shop.restart().await;

    shop.line.alice().cancel_task(canceled).await.unwrap();
    assert!(shop.call(&[second.header()], "GetTask", taken_up).await["result"].is_object());
    drop(second);
    until(async || shop.line.children().await == [Canceled; 2]).await;
}

#[tokio::test]
async fn streams_and_blocking_sends_ride_out_an_outage_with_no_event_lost_or_repeated() {
    let mut shop = Shop::open().await;
    let (_, job) = shop.job("alice").await;
    let (headers, line) = ([job.header()], &shop.line);
    let mut counting = shop.stream(&headers, "SendStreamingMessage", send("gated", json!(3))).await;
    line.back.gate.add_permits(1);
    counting.until("\"1,\"").await;
    let mut refund = waiting_refund(&shop, &headers).await;

    let outage = async {
        until(async || line.children().await.len() == 3).await;
        line.link.send_replace(Link::Down);
        line.back.gate.add_permits(3);
        let has_tried_again = async || shop.tries("SubscribeToTask") >= 4 && shop.tries("SendMessage") >= 3;
        until(has_tried_again).await;
        line.link.send_replace(Link::Up);
    };
    let (answer, ()) = tokio::join!(shop.call(&headers, "SendMessage", send("gated", json!(1))), outage);
    assert_eq!(answer["result"]["task"]["status"]["state"], "TASK_STATE_COMPLETED", "{answer}");
    line.approve().await;
    for (events, output) in [(&mut refund, json!(true)), (&mut counting, json!("1,2,3,"))] {
        events.until_end().await;
        assert_whole(events.numbers());
        let mut task = Task::default();
        task.extend(events.results().into_iter().map(|it| serde_json::from_value::<Update>(it).unwrap()));
        assert_eq!((task.status.state, task.output()), (Completed, output));
    }
    assert_eq!(line.children().await, [Completed; 3]);
}

#[tokio::test]
async fn a_stream_from_an_agent_that_cannot_replay_goes_on_with_what_has_changed() {
    let (mut shop, endless) = (Shop::open().await, Endless::new(1));
    let (world, other) = (shop.line.world.clone(), shop.line.world.member("other"));
    let first = serve(&world, &other, true, endless.clone()).await;
    let (_, job) = shop.job("alice").await;
    let mut events = shop.stream_from("other", &[job.header()], "SendStreamingMessage", refund()).await;
    events.until("TASK_STATE_WORKING").await;
    drop(first);
    until(async || shop.tries("GetTask") >= 2).await;

    let child = TaskId::from(events.task()["id"].as_str().unwrap());
    endless.handle(Call::new(()), Request::CancelTask(child.into())).await.unwrap();
    let seen = events.results().len();
    let _second = serve(&world, &other, true, endless).await;
    events.until_end().await;
    let states: Vec<_> =
        events.results().iter().map(|it| it["statusUpdate"]["status"]["state"].clone()).collect();
    assert_eq!(states[seen..], [json!(Canceled)]);
}

#[tokio::test]
async fn a_detached_task_outlives_its_parent_and_only_its_owner_follows_it() {
    let mut shop = Shop::open().await;
    let (parent, job) = shop.job("alice").await;
    let (message, alice) = (refund(), shop.line.alice());
    let answer = shop.call(&[job.header(), DETACH], "SendMessage", message.clone()).await;
    assert_eq!(answer["result"]["task"]["status"]["state"], json!(AuthRequired), "{answer}");
    let child = json!({"id": answer["result"]["task"]["id"]});
    alice.cancel_task(parent).await.unwrap();
    shop.restart().await;

    let (_, bobs) = shop.job("bob").await;
    for method in ["GetTask", "SubscribeToTask", "CancelTask"] {
        let none = shop.call(&[bobs.header()], method, json!({"id": "no-such-task"})).await;
        assert_eq!(shop.call(&[bobs.header()], method, child.clone()).await, none);
    }
    let (follower, job) = shop.job("alice").await;
    let again = shop.call(&[job.header(), DETACH], "SendMessage", message).await;
    assert_eq!(again["result"]["task"]["id"], child["id"]);
    shop.stream(&[job.header()], "SubscribeToTask", child.clone()).await.until("AUTH_REQUIRED").await;
    assert!(awaits_person(&shop.line.alice().get_task(follower.clone()).await.unwrap().status));
    drop(job);
    shop.line.ended(&follower).await;
    is_paid(&mut shop, child).await;
}

#[tokio::test]
async fn a_detached_send_that_is_given_up_is_in_its_owners_listing() {
    let mut shop = Shop::open().await;
    let ((parent, job), (_, later)) = (shop.job("alice").await, shop.job("alice").await);
    let listed = async |job: &Job| shop.call(&[job.header()], "ListTasks", json!({})).await["result"].take();
    let headers = [job.header(), DETACH];
    let (answer, ()) = tokio::join!(shop.call(&headers, "SendMessage", send("gated", json!(1))), async {
        until(async || listed(&later).await["totalSize"] == 1).await;
        shop.line.alice().cancel_task(parent).await.unwrap();
    });
    assert!(answer["error"].is_object(), "{answer}");
    assert_eq!(shop.line.children().await, [Working]);
    shop.line.back.gate.add_permits(1);
    until(async || listed(&later).await["tasks"][0]["status"]["state"] == json!(Completed)).await;

    for typo in ["", "1", "yes"] {
        let refusal = shop.call(&[later.header(), ("x-weave-detach", typo)], "SendMessage", refund()).await;
        assert_eq!(refusal["error"]["message"], "X-Weave-Detach: expected true or false, once");
    }
    assert_eq!(shop.line.children().await.len(), 1);
}

#[tokio::test]
async fn a_denial_that_ends_a_stream_is_in_the_sidecars_log() {
    let mut shop = Shop::open().await;
    let (parent, job) = shop.job("alice").await;
    let mut events = waiting_refund(&shop, &[job.header()]).await;
    shop.line.back.policy.set(|_| Verdict::denied().with_reason("closed today"));
    events.until("closed today").await;
    let details = denials(&shop.line.front, 1).await[0]["details"].take();
    let seen = json!([details["action"], details["task_id"], details["callee_decision_id"]]);
    assert_eq!(seen, json!(["deploy", parent, latest_refusal(&shop.line.back)]));
}

#[tokio::test]
async fn a_record_of_the_first_release_still_leads_to_its_task() {
    let mut shop = Shop::open().await;
    let (_, job) = shop.job("alice").await;
    let child = waiting_refund(&shop, &[job.header()]).await.task();
    let digest = |text: &str| jws::digest(text.as_bytes());
    let name = format!("{} {}", id("back"), child["id"].as_str().unwrap());
    let key = format!("egress/v1/{}/task/{}", digest(id("front").as_str()), digest(&name));
    let origin = json!({"action": "deploy", "arguments": {"order": "old"}, "budget": null, "purse": "p"});
    let old = json!({"owner": digest(&json!([id("alice"), {}]).to_string()), "origin": origin, "day": 1});
    let records: &dyn Records = &*shop.line.records;
    records.put(&key, Record::new(old.to_string(), None)).await.unwrap();
    shop.restart().await;

    assert_eq!(shop.call(&[job.header()], "GetTask", child.clone()).await["result"]["id"], child["id"]);
    let judged = shop.line.front.policy.asked().into_iter().rfind(|input| input["operation"] == "GetTask");
    assert_eq!(judged.unwrap()["arguments"], json!({"order": "old"}));
}
