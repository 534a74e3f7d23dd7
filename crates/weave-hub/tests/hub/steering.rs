//! Standing, as operators set it and watchers learn it.

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use weave_agent::CallError;
use weave_hub::{Liveness, Query, StandingChange};

use crate::{
    fleet::{Fleet, id, settings, until},
    registering::{field_of, listed},
};

fn of(name: &str) -> StandingChange {
    StandingChange::of(id(name))
}

#[track_caller]
fn denial<T: std::fmt::Debug>(outcome: Result<T, CallError>) -> String {
    let Err(CallError::Denied { reason, decision_id: Some(_), .. }) = outcome else { panic!("{outcome:?}") };
    reason
}

#[tokio::test]
async fn a_change_keeps_what_it_does_not_mention_and_outlasts_the_hub() {
    let fleet = Fleet::new();
    let first = fleet.start_hub(settings()).await;
    let operator = fleet.operator().hub();
    for change in [
        of("worker").grant("read").grant("write").trust(Some(60)),
        of("other").trust(Some(1)),
        of("worker").revoke("write").grant("delegate").suspend("leaks"),
        of("other").trust(None),
    ] {
        operator.set_standing(&change).await.unwrap();
    }
    let before = operator.watch_standing("").await.unwrap();
    let [worker] = &before.standings[..] else { panic!("{before:?}") };
    assert_eq!((worker.capabilities.join(" "), worker.trust), ("delegate read".into(), Some(60)));
    assert_eq!(worker.suspension.as_ref().unwrap().reason, "leaks");

    drop(first);
    let _second = fleet.start_hub(settings()).await;
    assert_eq!(operator.watch_standing("").await.unwrap().standings, before.standings);
    let resumed = operator.set_standing(&of("worker").resume()).await.unwrap();
    let update = operator.watch_standing(&before.cursor).await.unwrap();
    assert_eq!((update.is_snapshot, update.standings), (false, vec![resumed]));
}

#[tokio::test]
async fn only_an_operator_whom_policy_allows_sets_standing() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (worker, operator) = (fleet.party("worker").hub(), fleet.operator().hub());
    assert!(denial(worker.set_standing(&of("worker").trust(Some(100))).await).contains("only an operator"));
    assert!(
        denial(worker.discover(&Query::default().include_suspended(true)).await).contains("only an operator")
    );

    for (change, field) in [
        (of("worker").trust(Some(101)), "trust"),
        (of("worker").grant("two words"), "grant"),
        (of("worker").grant("a").revoke("a"), "revoke"),
        (of("worker").suspend("x".repeat(1025)), "reason"),
        (of("user/operator").suspend("myself"), "subject"),
        (of("hub").suspend("the hub itself"), "subject"),
    ] {
        assert_eq!(field_of(operator.set_standing(&change).await), field);
    }
    assert_eq!(operator.watch_standing("").await.unwrap().standings, []);
    fleet.hub_policy.deny_all();
    assert_eq!(denial(operator.set_standing(&of("worker").trust(Some(1))).await), "closed today");
}

#[tokio::test]
async fn a_suspended_id_is_hidden_and_may_only_stay_in_touch() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let [worker, other, operator, second] =
        ["worker", "other", "user/operator", "user/operator-2"].map(|name| fleet.party(name).hub());
    fleet.party("worker").register(&[], "a").await;
    for name in ["worker", "user/operator-2"] {
        operator.set_standing(&of(name).suspend("leaks")).await.unwrap();
    }
    assert_eq!(listed(&other, "worker").await, None);
    let all = operator.discover(&Query::default().include_suspended(true)).await.unwrap();
    assert!(all.agents[0].standing.as_ref().unwrap().is_suspended());

    assert_eq!(denial(worker.discover(&Query::default()).await), "the caller is suspended");
    assert_eq!(denial(second.set_standing(&of("user/operator-2").resume()).await), "the caller is suspended");
    worker.heartbeat("a", Liveness::Healthy).await.unwrap().unwrap();
    for (reader, reason, by) in [(&worker, "leaks", Some(id("user/operator"))), (&other, "", None)] {
        let told = reader.watch_standing("").await.unwrap().standings.remove(0);
        let suspension = told.suspension.unwrap();
        assert_eq!((suspension.reason.as_str(), &suspension.by, &told.changed_by), (reason, &by, &by));
    }
    operator.set_standing(&of("worker").resume()).await.unwrap();
    assert_eq!(listed(&other, "worker").await.unwrap().standing, None);
}

#[tokio::test]
async fn replicas_lose_no_change_and_wake_each_others_watchers() {
    let here = Fleet::new();
    let there = here.elsewhere();
    let _hubs = (here.start_hub(settings()).await, there.start_hub(settings()).await);
    let (operators, watcher) =
        ([here.operator().hub(), there.operator().hub()], there.party("watcher").hub());
    let grant = async |number: usize| {
        operators[number % 2].set_standing(&of("worker").grant(format!("right-{number}"))).await.unwrap();
    };
    join_all((0..20).map(grant)).await;
    let known = here.party("watcher").hub().watch_standing("").await.unwrap();
    assert_eq!(known.standings[0].capabilities.len(), 20);

    let suspend = async {
        let is_watching = |record: &&serde_json::Value| record.to_string().contains("WatchStanding");
        until(async || here.hub_audit.records().iter().filter(is_watching).count() >= 2).await;
        operators[0].set_standing(&of("other").suspend("")).await.unwrap();
    };
    let update = tokio::join!(watcher.watch_standing(&known.cursor), suspend).0.unwrap();
    assert!(
        !update.is_snapshot && update.standings.len() == 1 && update.standings[0].is_suspended(),
        "{update:?}"
    );

    // What was taken away again is news too.
    operators[0].set_standing(&of("other").resume()).await.unwrap();
    operators[0].set_standing(&of("third").trust(Some(5))).await.unwrap();
    operators[1].watch_standing("").await.unwrap();
    let later = watcher.watch_standing(&update.cursor).await.unwrap().standings;
    assert_eq!(later.iter().map(|standing| standing.is_empty()).collect::<Vec<_>>(), [true, false]);
}

#[tokio::test]
async fn a_cursor_from_another_store_gets_a_whole_snapshot_however_many_pages_it_takes() {
    let (old, fleet) = (Fleet::new(), Fleet::new());
    let _hubs = (old.start_hub(settings()).await, fleet.start_hub(settings()).await);
    old.operator().hub().set_standing(&of("gone").trust(Some(1))).await.unwrap();
    let foreign = old.operator().hub().watch_standing("").await.unwrap().cursor;

    let operator = fleet.operator().hub();
    for number in 0..80 {
        let rights = (0..64).map(|right| format!("{right:0128}"));
        operator
            .set_standing(&rights.fold(of(&format!("agent-{number}")), StandingChange::grant))
            .await
            .unwrap();
    }
    assert_eq!(field_of(operator.set_standing(&of("agent-0").grant("one-more")).await), "grant");
    for cursor in [foreign.as_str(), "nonsense"] {
        let update = operator.watch_standing(cursor).await.unwrap();
        assert_eq!((update.is_snapshot, update.standings.len()), (true, 80));
    }
}

#[tokio::test]
async fn an_agent_that_floods_the_hub_with_requests_holds_up_no_other_and_no_suspension() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (flood, quiet) = (fleet.party("flood"), fleet.party("quiet"));
    let cursor = quiet.hub().watch_standing("").await.unwrap().cursor;
    // More than its 512 places, over several connections since each takes 256.
    let connections = [(); 3].map(|()| flood.hub());
    let mut watches: FuturesUnordered<_> =
        connections.iter().flat_map(|hub| (0..200).map(|_| hub.watch_standing(&cursor))).collect();
    assert!(matches!(watches.next().await, Some(Err(CallError::RateLimited(_)))));

    let others = async {
        quiet.register(&[("work", &[])], "one").await;
        assert!(listed(&quiet.hub(), "quiet").await.is_some());
        fleet.operator().hub().set_standing(&of("flood").suspend("floods")).await.unwrap();
        quiet.hub().watch_standing(&cursor).await.unwrap()
    };
    let (update, _) = tokio::join!(others, watches.count());
    assert!(update.standings[0].is_suspended());
}
