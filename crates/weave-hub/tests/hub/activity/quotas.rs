//! A flood costs its sender, and the hub stays within bounds.

use std::time::Duration;

use weave_hub::DecisionOutcome;

use super::*;
use crate::fleet::until;

fn unhurried() -> RecordLimits {
    RecordLimits::default().per_second(1_000_000)
}

async fn stored(fleet: &Fleet) -> (usize, usize) {
    let all = fleet.records.scan("activity/", "", usize::MAX).await.unwrap();
    (all.len(), all.iter().map(|(_, value)| value.len()).sum())
}

#[tokio::test]
async fn a_flood_of_runs_evicts_only_its_senders_and_the_store_stops_growing() {
    let tower = Tower::with(Fleet::new(), unhurried().max_runs(50)).await;
    tower.reporter("quiet").report([task("a", "quiet", 1, 1)]).await;
    let (flood, mut keys) = (tower.reporter("flood"), Vec::new());
    for round in 1..=8 {
        flood.report((0..40).map(|run| task("a", "flood", 100 * round + run, 1))).await;
        keys.push(stored(&tower.fleet).await.0);
    }

    assert!(keys[1..].iter().all(|count| *count == keys[1]), "{keys:?}");
    assert_eq!(tower.dropped("flood").await.unwrap().evicted, 270);
    assert_eq!(tower.dropped("quiet").await, None);
    assert!(tower.run(100).await.is_none() && tower.run(839).await.is_some());
    assert_eq!(tower.traces(RunQuery::default().page_size(200)).await.last(), Some(&trace(1)));
}

#[tokio::test]
async fn a_flood_of_logs_stays_within_the_agents_room_and_leaves_the_calls() {
    let tower = Tower::with(Fleet::new(), unhurried().max_bytes(300 << 10)).await;
    let (flood, text) = (tower.reporter("flood"), "\"".repeat(1000));
    for run in 1..=6 {
        flood.report([task("a", "flood", run, 1)]).await;
        flood.report((0..100).map(|number| line(run, 1, &format!("{number} {text}")))).await;
    }

    assert!(stored(&tower.fleet).await.1 < 300 << 10);
    let run = tower.run(6).await.unwrap();
    assert!(run.truncated);
    assert!(run.nodes[0].logs.last().unwrap().message.starts_with("99 "));
}

#[tokio::test]
async fn a_caller_that_floods_an_agent_does_not_push_out_its_other_callers() {
    let tower = Tower::with(Fleet::new(), unhurried().max_runs(10)).await;
    let victim = tower.reporter("victim");
    victim.report([task("quiet", "victim", 1, 1), decision("quiet", "victim", "old", "denied")]).await;
    victim.report((2..100).map(|run| task("flood", "victim", run, 1))).await;
    victim
        .report((0..400).map(|number| decision("flood", "victim", &format!("no-{number}"), "denied")))
        .await;
    victim
        .report((0..400).map(|number| decision("quiet", "victim", &format!("ok-{number}"), "allowed")))
        .await;

    assert!(tower.run(1).await.is_some());
    let denials = DecisionQuery::default().outcome(DecisionOutcome::Denied);
    assert_eq!(tower.decision_ids(denials.clone().agent(id("quiet"))).await, ["old"]);
    assert_eq!(tower.decision_ids(denials.agent(id("flood")).page_size(200)).await.len(), 199);
}

#[tokio::test]
async fn an_agent_over_its_rate_is_told_to_wait_and_others_are_not() {
    let tower = Tower::with(Fleet::new(), RecordLimits::default().per_second(1)).await;
    let flood = tower.reporter("flood");
    flood.report((1..=300).map(|run| task("a", "flood", run, 1))).await;

    let refusal = flood.try_send(&flood.batch([task("a", "flood", 999, 1)])).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::RateLimited);
    assert!(refusal.retry_after().is_some());
    assert_eq!(tower.run(999).await, None);
    let quiet = tower.reporter("quiet");
    quiet.try_send(&quiet.batch([task("a", "quiet", 1000, 1)])).await.unwrap();
}

#[tokio::test]
async fn an_oversized_batch_is_refused_whole() {
    let tower = Tower::open().await;
    let (reporter, text) = (tower.reporter("a"), "x".repeat(2000));
    let too_many = reporter.batch((1..=501).map(|run| task("b", "a", run, 1)));
    let too_heavy = reporter.batch((0..200).map(|_| line(1, 1, &text)));
    assert_eq!(reporter.refusal(&too_many).await, ErrorKind::TooLarge);
    assert_eq!(reporter.refusal(&too_heavy).await, ErrorKind::TooLarge);
    assert_eq!(stored(&tower.fleet).await, (0, 0));
}

#[tokio::test]
async fn the_hub_keeps_the_records_of_only_so_many_agents() {
    let fleet = Fleet::new();
    let hub = fleet.start_hub(settings().max_agents(1)).await;
    let tower = Tower { operator: fleet.operator().hub(), fleet, hub };
    let (first, second) = (tower.reporter("first"), tower.reporter("second"));
    first.report([task("a", "first", 1, 1)]).await;
    assert_eq!(second.refusal(&second.batch([task("a", "second", 2, 1)])).await, ErrorKind::RateLimited);
    first.report([task("a", "first", 3, 1)]).await;
    assert_eq!(tower.traces(RunQuery::default()).await.len(), 2);
}

#[tokio::test]
async fn nothing_outlasts_the_retention_but_the_pulse() {
    let tower = Tower::with(Fleet::new(), unhurried().retention(Duration::from_millis(300))).await;
    tower.reporter("a").report([task("b", "a", 1, 1), decision("b", "a", "one", "denied")]).await;
    until(async || stored(&tower.fleet).await.0 == 1).await;
    assert_eq!(tower.run(1).await, None);
}
