//! An agent is believed only about itself, and only operators read.

use weave_agent::CallError;
use weave_authz::Verdict;
use weave_hub::CallState;

use super::*;

#[tokio::test]
async fn records_in_the_name_of_another_are_refused_and_counted() {
    let tower = Tower::open().await;
    let forged = [task("a", "b", 1, 1), call("a", "b", 1, 2), decision("liar", "b", "forged", "denied")];
    tower.reporter("liar").report(forged.into_iter().chain([task("a", "liar", 2, 1)])).await;

    assert_eq!(tower.traces(RunQuery::default()).await, [trace(2)]);
    assert_eq!(tower.run(1).await, None);
    assert!(tower.decision_ids(DecisionQuery::default()).await.is_empty());
    assert_eq!(tower.dropped("liar").await.unwrap().refused, 3);
}

#[tokio::test]
async fn the_ids_of_anothers_run_let_nobody_change_adopt_or_outrank_it() {
    let tower = Tower::open().await;
    tower.reporter("a").report([under(9, task("user/ada", "a", 1, 1)), under(1, call("a", "b", 1, 2))]).await;
    tower.reporter("b").report([under(2, task("a", "b", 1, 3)), line(1, 3, "true")]).await;
    let before = tower.run(1).await.unwrap();

    let ancient = |entry| with(with(entry, "startedAt", "2001-01-01T00:00:00Z"), "state", "failed");
    let same_span = ancient(task("a", "liar", 1, 3));
    let false_parent = ancient(call("liar", "a", 1, 9));
    let false_child = under(2, task("a", "liar", 1, 4));
    tower.reporter("liar").report([same_span, false_parent, false_child, line(1, 3, "false")]).await;

    let after = tower.run(1).await.unwrap();
    assert_eq!(after.summary.root, before.summary.root);
    assert_eq!(after.summary.state, CallState::Completed);
    let (lies, rest): (Vec<_>, Vec<_>) =
        after.nodes.into_iter().partition(|node| node.reporter == id("liar"));
    assert_eq!(rest, before.nodes);
    assert_eq!(lies.iter().map(|node| node.depth).collect::<Vec<_>>(), [0, 0, 0]);
}

#[tokio::test]
async fn calls_that_are_each_others_parents_are_shown_once() {
    let tower = Tower::open().await;
    tower.reporter("a").report([under(2, task("a", "a", 1, 1)), under(1, call("a", "a", 1, 2))]).await;
    assert_eq!(shape(&tower.run(1).await.unwrap()), [(0, "a"), (1, "a")]);
}

#[tokio::test]
async fn one_end_cannot_lower_the_others_counts() {
    let tower = Tower::open().await;
    for (reporter, direction, peer, calls, denials) in
        [("b", "inbound", "a", 7, 2), ("a", "outbound", "b", 1, 0)]
    {
        let (reporter, counts) =
            (tower.reporter(reporter), json!({"calls": calls, "failures": 0, "denials": denials}));
        let mut batch = reporter.batch([]);
        batch["tallies"] = json!([{"direction": direction, "peer": id(peer), "counts": counts}]);
        reporter.send(&batch).await;
    }
    let edge = tower.edge("a", "b").await.unwrap();
    assert_eq!((edge.calls, edge.denials, edge.by_caller.unwrap().calls), (7, 2, 1));
}

#[tokio::test]
async fn only_an_operator_reads_even_where_policy_allows_all() {
    let tower = Tower::open().await;
    let agent = tower.fleet.party("a").hub();
    let answers = [
        agent.edges().await.map(drop),
        agent.runs(&RunQuery::default()).await.map(drop),
        agent.run(&trace(1)).await.map(drop),
        agent.decisions(&DecisionQuery::default()).await.map(drop),
        agent.watch(None).await.map(drop),
    ];
    for answer in answers {
        assert!(matches!(answer, Err(CallError::Denied { decision_id: Some(_), .. })), "{answer:?}");
    }
}

#[tokio::test]
async fn the_hubs_policy_decides_reports_and_reads() {
    let tower = Tower::open().await;
    tower.fleet.hub_policy.deny_all();
    let reporter = tower.reporter("a");
    assert_eq!(reporter.refusal(&reporter.batch([task("b", "a", 1, 1)])).await, ErrorKind::PermissionDenied);
    assert!(matches!(tower.operator.edges().await, Err(CallError::Denied { .. })));

    tower.fleet.hub_policy.set(|_| Verdict::allow());
    assert_eq!(tower.run(1).await, None);
}

#[tokio::test]
async fn malformed_ids_and_times_are_refused_and_long_text_is_cut() {
    let tower = Tower::open().await;
    let good = || task("b", "a", 1, 1);
    let entries = [
        with(good(), "traceId", format!("{}/x", trace(1))),
        with(good(), "spanId", "<script>"),
        with(good(), "startedAt", "1900-01-01T00:00:00Z"),
        with(good(), "capability", "é".repeat(5000)),
        line(1, 1, &"<b>\n".repeat(5000)),
    ];
    tower.reporter("a").report(entries).await;

    assert_eq!(tower.dropped("a").await.unwrap().refused, 3);
    let node = &tower.run(1).await.unwrap().nodes[0];
    assert_eq!(node.call.capability, "é".repeat(62) + "…");
    assert!(node.logs[0].message.starts_with("<b>\n<b>") && node.logs[0].message.len() == 2048);
}
