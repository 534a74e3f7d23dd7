//! What a handoff is charged.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use weave_a2a::Message;
use weave_agent::CallError;

use super::office::{Office, RESOURCE, Slip, costing, reason};
use crate::{
    demands::{demand, task_in},
    world::{task, until},
};

async fn remaining(office: &Office) -> Value {
    office.hand_off("triage", costing(0)).await.unwrap()["daily_budget_remaining_cents"].take()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retried_send_gives_the_same_task_and_is_charged_once() {
    let office = Office::open().await;
    let slip = || Slip { key: Some("once"), context: costing(60), ..Slip::new("triage") };
    let (sent, token) = (slip(), office.mint(&slip()).await);
    let replicas = office.two_replicas("triage").await;
    let tries = join_all(replicas.iter().cycle().take(20).map(|client| sent.send(client, &token))).await;
    let mut tasks: Vec<_> = tries.into_iter().map(|reply| task(reply).id).collect();

    let expired = office.mint(&Slip { lifetime: Duration::ZERO, ..slip() }).await;
    tasks.push(task(office.present(&sent, &expired).await).id);
    tasks.dedup();
    assert_eq!((tasks.len(), office.runs()), (1, 1));

    let other = Slip { context: costing(1), ..slip() };
    assert!(reason(office.present(&other, &office.mint(&other).await).await).contains("other content"));
    assert_eq!(remaining(&office).await, 40);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_handoffs_never_exceed_the_daily_budget() {
    let office = Office::open().await;
    let outbound = office.world.member("triage").outbound();
    let call =
        |_| outbound.call::<_, Value>("summarizer", "summarize", "text").handoff(RESOURCE, costing(15));
    let outcomes = join_all((0..40).map(call).map(IntoFuture::into_future)).await;
    let refused = outcomes.iter().filter(|outcome| matches!(outcome, Err(CallError::Denied { .. })));
    assert_eq!((refused.count(), office.runs()), (34, 6));
    assert_eq!(remaining(&office).await, 10);
}

#[tokio::test]
async fn the_real_cost_replaces_the_estimate() {
    let office = Office::open().await;
    let outbound = office.world.member("triage").outbound();
    outbound.call::<_, Value>("summarizer", "summarize", "7").handoff(RESOURCE, costing(50)).await.unwrap();
    assert_eq!(remaining(&office).await, 93);
}

#[tokio::test]
async fn a_durable_handoff_holds_its_estimate_while_it_waits() {
    let office = Office::open().await;
    let outbound = office.world.member("triage").outbound();
    let start = async |cents| {
        outbound.call::<_, Value>("summarizer", "slow", "text").handoff(RESOURCE, costing(cents)).await
    };
    let Err(CallError::Waiting(waiting)) = start(80).await else { panic!("the task did not wait") };
    assert!(reason(start(95).await).contains("over what is left today"));

    let answer = Message::user("yes").with_task(waiting.id.clone());
    let ended = task(outbound.client("summarizer").unwrap().send_message(answer).await);
    assert_eq!(ended.output()["estimated_cost_cents"], 80);
    assert!(matches!(start(95).await, Err(CallError::Waiting(_))));
}

#[tokio::test]
async fn a_send_that_makes_no_task_is_not_charged() {
    let office = Office::open().await;
    let outbound = office.world.member("triage").outbound();
    let slip = Slip { context: costing(60), ..Slip::new("triage") };
    let token = office.mint(&slip).await;
    let mut send = weave_a2a::SendMessage::from(Message::user(slip.text).with_skill("summarize"));
    let claim = slip.context.as_object().unwrap().clone();
    weave_a2a::IronBookData::new(super::did("triage"), weave_a2a::Secret::new(token), claim).put(&mut send);
    // The engine refuses a webhook that is not HTTPS, which is after the guard has reserved the cost.
    let mut params = json!(send);
    params["configuration"] = json!({"taskPushNotificationConfig": {"url": "ftp://127.0.0.1/"}});
    let header = [("a2a-extensions", weave_a2a::IRONBOOK_EXTENSION)];
    let (_, answer) = office.world.member("triage").post("summarizer", "SendMessage", params, &header).await;
    assert!(answer["error"].is_object(), "{answer}");
    assert_eq!((office.rules.asked().len(), office.runs()), (2, 0));

    let call =
        || outbound.call::<_, Value>("summarizer", "summarize", "text").handoff(RESOURCE, costing(100));
    until(async || call().await.is_ok()).await;
}

#[tokio::test]
async fn a_cost_that_is_missing_negative_fractional_or_over_the_chains_budget_is_refused() {
    let office = Office::open().await;
    let claims =
        [json!(-1), json!(1.5), json!("1"), Value::Null].map(|cost| json!({"estimated_cost_cents": cost}));
    for claim in claims.into_iter().chain([json!({})]) {
        assert!(reason(office.hand_off("triage", claim).await).contains("must be a whole number"));
    }
    let outbound = office.world.member("triage").outbound();
    let within = |budget| {
        outbound
            .call::<_, Value>("summarizer", "summarize", "text")
            .handoff(RESOURCE, costing(15))
            .budget(budget)
    };
    assert!(reason(within(14).await).contains("that the chain allows"));
    assert_eq!(office.runs(), 0);
    within(15).await.unwrap();
}

#[tokio::test]
async fn a_handoff_that_waits_for_approval_is_charged_once_it_starts() {
    let office = Office::open().await;
    office
        .executor
        .demand_if(|input| input.arguments().is_some_and(|it| it == "30"), &[demand("finance", 1)]);
    let outbound = office.world.member("triage").outbound();
    let call = outbound.call::<_, Value>("summarizer", "summarize", "30").handoff(RESOURCE, costing(50));
    let job = call.detach().await.unwrap().task_id;
    until(async || remaining(&office).await == 100).await;
    office.world.desk("finance", "summarizer").approve().await;
    task_in(&outbound.client("summarizer").unwrap(), &job, weave_a2a::TaskState::Completed).await;
    assert_eq!(remaining(&office).await, 70);
}
