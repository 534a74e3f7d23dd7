//! Finding a run, and keeping one that waits.

use std::time::Duration;

use weave_agent::CallError;
use weave_hub::{CallState, DecisionOutcome};

use super::*;
use crate::fleet::until;

fn in_run(run: u32, span_number: u32, decision: Value) -> Value {
    with(with(decision, "traceId", trace(run)), "spanId", span(span_number))
}

fn waiting(entry: Value) -> Value {
    with(entry, "state", "awaiting_approval")
}

fn sam() -> Value {
    json!({"issuer": "corp", "subject": "Ab 12", "name": "Sam Östberg", "email": "Sam.O@example.org"})
}

fn unhurried() -> RecordLimits {
    RecordLimits::default().per_second(1_000_000)
}

#[tokio::test]
async fn a_run_is_found_by_each_of_its_ids_and_names_in_any_letter_case() {
    let tower = Tower::open().await;
    let (desk, bank) = (tower.reporter("Help-Desk"), tower.reporter("bank"));
    desk.report([
        task("gateway", "Help-Desk", 0xabc, 1),
        with(in_run(0xabc, 1, decision("gateway", "Help-Desk", "Ruling-7", "allowed")), "user", sam()),
        under(1, call("Help-Desk", "bank", 0xabc, 2)),
    ])
    .await;
    let refund = with(under(2, task("Help-Desk", "bank", 0xabc, 3)), "capability", "issue_Refund");
    bank.report([refund, task("other", "bank", 2, 4)]).await;

    let (whole_trace, desk_id) = (trace(0xabc), id("Help-Desk"));
    let ids = [&whole_trace, "task-3", "Ruling-7"];
    let names = [desk_id.as_str(), "Help-Desk", "desk", "agent/gateway", "issue_Refund", "refund"];
    let people = ["user:corp/Ab 12", "Sam Östberg", "östberg", "Sam.O@example.org", "sam refund"];
    for text in ids.into_iter().chain(names).chain(people) {
        for text in [text.to_lowercase(), text.to_uppercase()] {
            assert_eq!(tower.traces(RunQuery::default().search(&text)).await, [trace(0xabc)], "{text}");
        }
    }
    for text in ["task-9", "sam other", "user:partner/Ab 12", "completed"] {
        assert_eq!(tower.traces(RunQuery::default().search(text)).await, [""; 0], "{text}");
    }
    assert_eq!(tower.traces(RunQuery::default().search(" BANK ")).await.len(), 2);

    let run = tower.operator.run(&whole_trace.to_uppercase()).await.unwrap().unwrap();
    assert_eq!(json!(run.summary.user), sam());
    let refusal = tower.operator.runs(&RunQuery::default().search("a ".repeat(9))).await.unwrap_err();
    assert!(matches!(refusal, CallError::Protocol(error) if error.kind() == ErrorKind::InvalidParams));
}

#[tokio::test]
async fn only_the_root_says_whose_run_it_is() {
    let tower = Tower::open().await;
    tower.reporter("a").report([task("cron", "a", 1, 1), under(1, call("a", "b", 1, 2))]).await;
    tower.reporter("b").report([with(under(2, task("a", "b", 1, 3)), "user", sam())]).await;
    assert_eq!(tower.run(1).await.unwrap().summary.user, None);
}

#[tokio::test]
async fn runs_are_filtered_by_their_present_state_and_by_when_they_began() {
    let tower = Tower::open().await;
    let minute = |number: i64| Timestamp::from_unix_millis(1_700_000_000_000 + number * 60_000);
    let at = |run: u32| with(task("a", "b", run, 1), "startedAt", json!(minute(run.into())));
    let b = tower.reporter("b");
    b.report([waiting(at(1)), waiting(at(2)), with(at(3), "state", "failed")]).await;
    b.report([at(2)]).await;

    let all = RunQuery::default;
    for (query, runs) in [
        (all().state(CallState::AwaitingApproval), &[1][..]),
        (all().state(CallState::Completed), &[2]),
        (all().state(CallState::Running), &[]),
        (all().since(minute(2)), &[3, 2]),
        (all().until(minute(2)), &[1]),
        (all().since(minute(1)).until(minute(3)).state(CallState::Failed), &[]),
    ] {
        let expected: Vec<_> = runs.iter().copied().map(trace).collect();
        assert_eq!(tower.traces(query.clone()).await, expected, "{query:?}");
    }
}

#[tokio::test]
async fn both_ends_choose_one_line_of_the_picture() {
    let tower = Tower::open().await;
    let denial = |caller, callee, name| decision(caller, callee, name, "denied");
    let entries =
        [task("a", "b", 1, 1), task("c", "b", 2, 1), denial("a", "b", "ab"), denial("c", "b", "cb")];
    tower.reporter("b").report(entries).await;
    tower.reporter("a").report([task("b", "a", 3, 1), denial("b", "a", "ba")]).await;

    assert_eq!(tower.traces(RunQuery::default().between(id("a"), id("b"))).await, [trace(1)]);
    let denials = DecisionQuery::default().outcome(DecisionOutcome::Denied).between(id("a"), id("b"));
    assert_eq!(tower.decision_ids(denials).await, ["ab"]);
}

#[tokio::test]
async fn a_search_reaches_past_the_runs_that_one_page_may_read() {
    let tower = Tower::with(Fleet::new(), unhurried().max_runs(5000).max_bytes(64 << 20)).await;
    tower.reporter("quiet").report([task("a", "quiet", 1, 77)]).await;
    let busy = tower.reporter("busy");
    for round in 1..=9 {
        busy.report((0..500).map(|run| task("a", "busy", 1000 * round + run, 1))).await;
    }
    let found = tower.operator.runs(&RunQuery::default().search("task-77")).await.unwrap();
    assert_eq!((found.runs.len(), found.truncated), (1, false));
}

#[tokio::test]
async fn a_run_that_an_older_hub_listed_is_found_too() {
    let tower = Tower::open().await;
    let b = tower.reporter("b");
    b.report([task("a", "b", 1, 1), task("a", "b", 2, 2)]).await;
    let records = &tower.fleet.records;
    let (key, old) = records.scan("activity/1/runs/", "", 1).await.unwrap().remove(0);
    let mut stubs: Vec<serde_json::Map<_, _>> = serde_json::from_slice(&old).unwrap();
    stubs.iter_mut().for_each(|stub| assert!(stub.remove("terms").is_some()));
    let list = weave_tasks::records::Record::new(json!(stubs).to_string(), None);
    records.swap(&key, Some(old), Some(list)).await.unwrap();

    b.report([line(1, 1, "later")]).await;
    assert_eq!(tower.traces(RunQuery::default().search("task-1")).await, [trace(1)]);
}

#[test]
fn a_query_has_only_the_members_that_an_older_hub_knows_until_it_uses_others() {
    let known = json!({"agent": null, "pageSize": null, "pageToken": ""});
    assert_eq!(json!(RunQuery::default()), known);
    assert_eq!(json!(DecisionQuery::default()).as_object().unwrap().len(), 4);
}

#[tokio::test]
async fn a_run_that_waits_outlasts_a_flood_from_its_own_caller_until_it_ends() {
    let tower = Tower::with(Fleet::new(), unhurried().max_runs(10)).await;
    let (front, back) = (tower.reporter("front"), tower.reporter("back"));
    let open = |entry| with(entry, "state", "running");
    front.report([open(task("a", "front", 1, 1)), open(under(1, call("front", "back", 1, 2)))]).await;
    back.report([waiting(under(2, task("front", "back", 1, 3)))]).await;
    front.report((100..200).map(|run| task("a", "front", run, 1))).await;
    back.report((200..300).map(|run| task("front", "back", run, 1))).await;
    back.report((300..400).map(|run| open(task("front", "back", run, 1)))).await;
    assert_eq!(shape(&tower.run(1).await.unwrap()), [(0, "front"), (1, "front"), (2, "back")]);

    back.report([under(2, task("front", "back", 1, 3))]).await;
    back.report((400..500).map(|run| task("front", "back", run, 1))).await;
    assert_eq!(shape(&tower.run(1).await.unwrap()), [(0, "front"), (1, "front")]);
}

#[tokio::test]
async fn a_flood_of_runs_that_wait_takes_twice_the_room_and_spares_other_callers() {
    let tower = Tower::with(Fleet::new(), unhurried().max_runs(10)).await;
    let b = tower.reporter("b");
    b.report([waiting(task("quiet", "b", 1, 1))]).await;
    b.report((2..300).map(|run| waiting(task("flood", "b", run, 1)))).await;
    assert_eq!(tower.fleet.records.scan("activity/1/part/", "", 1000).await.unwrap().len(), 20);
    assert!(tower.run(1).await.is_some());
}

#[tokio::test]
async fn a_run_that_waits_outlasts_the_retention_until_it_ends() {
    let tower = Tower::with(Fleet::new(), unhurried().retention(Duration::from_millis(300))).await;
    let b = tower.reporter("b");
    b.report([waiting(task("a", "b", 1, 1)), task("a", "b", 2, 1)]).await;
    until(async || tower.run(2).await.is_none()).await;
    assert_eq!(tower.traces(RunQuery::default()).await, [trace(1)]);

    b.report([task("a", "b", 1, 1)]).await;
    until(async || tower.fleet.records.scan("activity/", "", 10).await.unwrap().len() == 1).await;
}
