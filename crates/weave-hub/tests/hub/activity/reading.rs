//! Pages, repeats, replicas and restarts.

use std::{collections::BTreeSet, sync::Arc};

use weave_agent::CallError;
use weave_hub::CallState;
use weave_tasks::SqliteStore;

use super::*;

#[tokio::test]
async fn pages_hold_each_run_and_decision_once_while_more_come_in() {
    let tower = Tower::open().await;
    let (a, b) = (tower.reporter("a"), tower.reporter("b"));
    a.report((1..=12).map(|run| call("a", "b", run, 1))).await;
    b.report((6..=20).map(|run| task("a", "b", run, 2))).await;
    b.report((1..=20).map(|number| decision("a", "b", &format!("d{number}"), "denied"))).await;

    let (mut runs, mut decisions) = (RunQuery::default().page_size(7), DecisionQuery::default().page_size(7));
    let (mut traces, mut ids, mut tokens) = (Vec::new(), Vec::new(), Vec::new());
    for page in 0..3 {
        let (some, others) =
            (tower.operator.runs(&runs).await.unwrap(), tower.operator.decisions(&decisions).await.unwrap());
        traces.extend(some.runs.into_iter().map(|run| run.trace_id));
        ids.extend(others.decisions.into_iter().map(|decision| decision.decision_id));
        tokens.push((some.next_page_token.is_empty(), others.next_page_token.is_empty()));
        (runs, decisions) =
            (runs.page_token(some.next_page_token), decisions.page_token(others.next_page_token));
        // The hub's clock counts milliseconds.
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        b.report([task("a", "b", 100 + page, 1), decision("a", "b", &format!("late{page}"), "denied")]).await;
    }

    traces.sort();
    assert_eq!(traces, (1..=20).map(trace).collect::<Vec<_>>());
    assert_eq!(ids.len(), 20);
    assert_eq!(BTreeSet::from_iter(ids), (1..=20).map(|number| format!("d{number}")).collect());
    assert_eq!(tokens, [(false, false), (false, false), (true, true)]);
    assert_eq!(tower.traces(RunQuery::default().agent(id("a"))).await.len(), 12);
}

#[tokio::test]
async fn a_bad_query_names_its_field() {
    let Tower { operator, hub: _hub, .. } = Tower::open().await;
    let answers = [
        ("pageSize", operator.runs(&RunQuery::default().page_size(201)).await.map(drop)),
        ("pageToken", operator.decisions(&DecisionQuery::default().page_token("next")).await.map(drop)),
        ("traceId", operator.run("").await.map(drop)),
    ];
    for (field, answer) in answers {
        assert!(
            matches!(&answer, Err(CallError::Protocol(error)) if error.field() == Some(field)),
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn a_batch_that_is_sent_again_counts_once() {
    let tower = Tower::open().await;
    let reporter = tower.reporter("a");
    let mut batch =
        reporter.batch([task("b", "a", 1, 1), line(1, 1, "once"), decision("b", "a", "one", "denied")]);
    let counts = json!({"calls": 1, "failures": 0, "denials": 1});
    batch["tallies"] = json!([{"direction": "inbound", "peer": id("b"), "counts": counts}]);
    batch["dropped"] = 5.into();
    reporter.send(&batch).await;
    reporter.send(&batch).await;

    assert_eq!(tower.edge("b", "a").await.unwrap().calls, 1);
    assert_eq!(tower.dropped("a").await.unwrap().at_agent, 5);
    assert_eq!(tower.run(1).await.unwrap().nodes[0].logs.len(), 1);
    assert_eq!(tower.decision_ids(DecisionQuery::default()).await, ["one"]);
}

#[tokio::test]
async fn a_call_that_has_ended_stays_ended() {
    let tower = Tower::open().await;
    let (reporter, running) = (tower.reporter("a"), with(task("b", "a", 1, 1), "state", "running"));
    for (entry, state) in [
        (running.clone(), CallState::Running),
        (task("b", "a", 1, 1), CallState::Completed),
        (running, CallState::Completed),
    ] {
        reporter.report([entry]).await;
        assert_eq!(tower.run(1).await.unwrap().summary.state, state);
    }
}

#[tokio::test]
async fn replicas_on_sqlite_share_records_quotas_and_news_and_outlast_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let mut fleet = Fleet::new();
    fleet.records = Arc::new(SqliteStore::open(folder.path().join("hub.db")).await.unwrap());
    let limits = RecordLimits::default().max_runs(30);
    let (one, other) = (
        Tower::with(fleet.elsewhere(), limits.clone()).await,
        Tower::with(fleet.clone(), limits.clone()).await,
    );
    let seen = other.operator.watch(None).await.unwrap();

    let report = async |reporter: Reporter, first: u32| {
        for round in 0..5 {
            reporter.report((0..10).map(|run| task("b", "a", first + 10 * round + run, 1))).await;
        }
    };
    tokio::join!(report(one.reporter("a"), 100), report(other.reporter("a"), 200));
    let traces = one.traces(RunQuery::default()).await;
    assert_eq!(traces.len(), 30);
    assert_eq!(fleet.records.scan("activity/1/part/", "", 1000).await.unwrap().len(), 30);
    assert_eq!(other.dropped("a").await.unwrap().evicted, 70);

    let seen = other.operator.watch(Some(&seen)).await.unwrap();
    one.reporter("c").report([task("b", "c", 1, 1)]).await;
    let news = other.operator.watch(Some(&seen)).await.unwrap();
    assert!(news.activity && !news.approvals);

    one.hub.stop().await;
    other.hub.stop().await;
    let again = Tower::with(fleet, limits).await;
    assert_eq!(again.traces(RunQuery::default().agent(id("a"))).await, traces);
}

#[tokio::test]
async fn a_watcher_hears_of_a_new_agent() {
    let tower = Tower::open().await;
    let first = tower.operator.watch(None).await.unwrap();
    assert!(first.agents && first.activity && first.approvals);
    tower.fleet.party("a").register(&[("work", &[])], "one").await;
    let news = tower.operator.watch(Some(&first)).await.unwrap();
    assert!(news.agents && !news.activity && !news.approvals);
}

#[tokio::test]
async fn runs_and_decisions_are_newest_first_across_pages() {
    let tower = Tower::open().await;
    let mut random = fastrand::Rng::with_seed(7);
    let at = |second: u32| json!(Timestamp::from_unix_millis(1_700_000_000_000 + i64::from(second) * 1000));
    let mut numbers: Vec<u32> = (1..=40).collect();
    random.shuffle(&mut numbers);
    // A run begins at its own second, and reaches the agent `last` at any later one.
    let (mut first, mut last) = ([Vec::new(), Vec::new()], Vec::new());
    for &number in &numbers {
        let (index, name) = if number % 8 == 0 { (0, "quiet") } else { (1, "busy") };
        let later = at(number + random.u32(0..30));
        let outcome = if number % 3 == 0 { "denied" } else { "allowed" };
        first[index].extend([
            with(task("a", name, number, 1), "startedAt", at(number)),
            with(under(1, call(name, "last", number, 2)), "startedAt", later.clone()),
            with(decision("a", name, &trace(number), outcome), "time", at(number)),
        ]);
        last.push(with(under(2, task(name, "last", number, 3)), "startedAt", later));
    }
    let [quiet, busy] = first;
    for (name, entries) in [("last", last), ("busy", busy), ("quiet", quiet)] {
        tower.reporter(name).report(entries).await;
    }

    let newest_first: Vec<_> = (1..=40).rev().map(trace).collect();
    for query in [RunQuery::default(), RunQuery::default().agent(id("last"))] {
        let (mut query, mut traces) = (query.page_size(7), Vec::new());
        for _ in 0..6 {
            let page = tower.operator.runs(&query).await.unwrap();
            traces.extend(page.runs.into_iter().map(|run| run.trace_id));
            query = query.page_token(page.next_page_token);
        }
        assert_eq!(traces, newest_first);
    }
    let (mut query, mut ids) = (DecisionQuery::default().page_size(7), Vec::new());
    for _ in 0..6 {
        let page = tower.operator.decisions(&query).await.unwrap();
        ids.extend(page.decisions.into_iter().map(|decision| decision.decision_id));
        query = query.page_token(page.next_page_token);
    }
    assert_eq!(ids, newest_first);
}
