//! One caller cannot fill the log with refusals.

use std::time::Duration;

use serde_json::{Value, json};
use weave_a2a::{CustomRequest, Error, ErrorKind, ListTasks, Message, async_trait};
use weave_agent::{Asker, Operations};
use weave_authz::Verdict;

use super::events;
use crate::world::{Member, World, ask, id, next, task};

/// Well past the 200 that a caller may have at once.
const FLOOD: usize = 400;

/// Refuses whom policy has allowed, as the hub does for those who are no operators.
struct OperatorsOnly;

#[async_trait]
impl Operations for OperatorsOnly {
    fn methods(&self) -> &'static [&'static str] {
        &["Reset"]
    }

    async fn serve(&self, asker: Asker<'_>, _: CustomRequest) -> Result<Value, Error> {
        Err(asker.refuse("only an operator may").await)
    }
}

/// The errors of `FLOOD` calls.
async fn flood<T>(call: impl AsyncFn() -> Result<T, Error>) -> Vec<Error> {
    let mut errors = Vec::new();
    for _ in 0..FLOOD {
        errors.push(call().await.err().unwrap());
    }
    errors
}

fn count(errors: &[Error], kind: ErrorKind) -> usize {
    errors.iter().filter(|error| error.kind() == kind).count()
}

fn summed_up(member: &Member) -> usize {
    let summaries = events(member, "AUTH_SUMMARY");
    let entries = summaries.iter().flat_map(|summary| summary["details"]["decisions"].as_array().unwrap());
    entries.map(|entry| entry["count"].as_u64().unwrap() as usize).sum()
}

#[tokio::test]
async fn denials_past_the_quota_get_429_and_are_summed_up_while_other_calls_go_on() {
    let world = World::new();
    let worker = world.member("worker");
    worker.policy.set(|input| if input.action() == "add" { Verdict::denied() } else { Verdict::allow() });
    let agent = worker.serve().await;
    let [mallory, alice] =
        ["mallory", "alice"].map(|name| world.member(name).outbound().client("worker").unwrap());
    let add = || ask("add", json!({"a": 1, "b": 2}));

    let errors = flood(async || mallory.send_message(add()).await).await;
    let (denied, limited) =
        (count(&errors, ErrorKind::PermissionDenied), count(&errors, ErrorKind::RateLimited));
    assert!(denied >= 200 && limited > 0 && denied + limited == FLOOD, "{denied} and {limited}");
    let recorded: Vec<_> = events(&worker, "AUTH_CHECK").iter().map(|it| it["decision_id"].clone()).collect();
    assert_eq!(recorded.len(), denied);
    for error in &errors {
        match error.decision_id() {
            Some(decision) => assert!(recorded.contains(&json!(decision))),
            None => assert!(error.retry_after().unwrap() <= Duration::from_secs(1)),
        }
    }

    assert_eq!(task(mallory.send_message(Message::user("hi")).await).output(), "hi");
    assert_eq!(alice.send_message(add()).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(mallory.send_message(add()).await.unwrap_err().kind(), ErrorKind::PermissionDenied);

    agent.stop().await;
    assert_eq!(summed_up(&worker), limited);
    let entry = events(&worker, "AUTH_SUMMARY")[0]["details"]["decisions"][0].take();
    assert_eq!(
        [&entry["caller_id"], &entry["action"], &entry["outcome"]],
        [id("mallory").as_str(), "add", "denied"]
    );
}

#[tokio::test]
async fn made_up_names_do_not_grow_the_summary() {
    let world = World::new();
    let worker = world.member("worker");
    worker.policy.deny_all();
    let agent = worker.serve().await;
    let mallory = world.member("mallory").outbound().client("worker").unwrap();
    let made_up = || ask(weave_a2a::TaskId::generate().as_str(), json!({}));
    let errors = flood(async || mallory.send_message(made_up()).await).await;
    agent.stop().await;

    assert_eq!(summed_up(&worker) + events(&worker, "AUTH_CHECK").len(), errors.len());
    let summaries = events(&worker, "AUTH_SUMMARY");
    assert!(!summaries.is_empty() && summaries.iter().all(|summary| summary.to_string().len() < 4096));
}

#[tokio::test]
async fn a_call_that_is_allowed_and_then_refused_cannot_fill_the_log_either() {
    let world = World::new();
    let worker = world.member("worker");
    let builder = worker.builder().capabilities(worker.capabilities()).operations(OperatorsOnly);
    let _agent = worker.start(builder).await;
    let mallory = world.member("mallory").outbound().client("worker").unwrap();
    let reset = || CustomRequest::new("Reset", &json!({})).unwrap();

    let errors = flood(async || mallory.custom::<Value>(reset()).await).await;
    let allowed = events(&worker, "AUTH_CHECK").iter().filter(|it| it["decision"] == "allow").count();
    assert!(allowed < FLOOD && count(&errors, ErrorKind::RateLimited) > 0, "{allowed}");
    assert_eq!(task(mallory.send_message(Message::user("hi")).await).output(), "hi");
}

#[tokio::test]
async fn a_caller_past_its_quota_still_loses_its_stream_to_a_recorded_denial() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let mallory = world.member("mallory").outbound().client("worker").unwrap();
    let mut stream = mallory.send_streaming_message(ask("gated", json!(1))).await.unwrap();
    let errors = flood(async || mallory.send_message(ask("admin", json!({}))).await).await;
    assert!(count(&errors, ErrorKind::RateLimited) > 0);

    worker.policy.deny_all();
    let error = loop {
        if let Err(error) = next(&mut stream).await.unwrap() {
            break error;
        }
    };
    let decision = error.decision_id().unwrap();
    assert!(events(&worker, "AUTH_CHECK").iter().any(|record| record["decision_id"] == decision));
}

#[tokio::test]
async fn what_a_listing_hides_is_summed_up_and_costs_no_quota() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let alice = world.member("alice").outbound().client("worker").unwrap();
    for _ in 0..20 {
        alice.send_message(Message::user("hi")).await.unwrap();
    }
    worker.policy.set(|input| if input.action() == "echo" { Verdict::denied() } else { Verdict::allow() });
    for _ in 0..20 {
        assert!(alice.list_tasks(ListTasks::default()).await.unwrap().tasks.is_empty());
    }
    assert!(events(&worker, "AUTH_CHECK").len() <= 50);
    let refusal = alice.send_message(Message::user("hi")).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
}
