use std::collections::HashSet;

use serde_json::{Value, json};
use weave_a2a::ErrorKind;
use weave_agent::{ApprovalDecision, CallError, Capability, Context, Side};
use weave_authz::{Mode, Verdict};

use super::{Office, is_denied, is_not_found};
use crate::world::{ask, id, until};

#[tokio::test]
async fn an_approver_sees_the_request_and_never_the_task() {
    let office = Office::open().await;
    let input = json!({"action": {"b": 2, "a": 1}, "title": "Ship it", "private": "the caller's own"});
    let waiting = office.send("deploy", input).await;
    let [request] = &office.listed("reviewer-1").await[..] else { panic!() };
    assert_eq!(waiting.status.text(), format!("Ship it needs a decision on approval request {}", request.id));
    assert_eq!((&request.task_id, &request.action), (&waiting.id, &json!({"a": 1, "b": 2})));
    assert_eq!((&*request.capability, &request.requester), ("deploy", &id("reviewer-and-caller")));
    assert_eq!(request.digest, "43258cff783fe7036d8a43033f830adfc60ec037382473548ac742b888292777");
    assert_eq!(request.expires_at.remaining().as_secs().div_ceil(3600), 72);
    assert!(!json!(request).to_string().contains("the caller's own"));

    let reviewer = office.world.member("reviewer-1").outbound().client("worker").unwrap();
    assert_eq!(reviewer.get_task(waiting.id).await.unwrap_err().kind(), ErrorKind::TaskNotFound);
}

#[tokio::test]
async fn no_mode_lets_the_caller_or_a_stranger_to_the_patterns_see_or_decide() {
    for mode in [Mode::Strict, Mode::Permissive, Mode::Disabled] {
        let office = Office::with(|worker| {
            worker.mode = mode;
            worker.builder()
        })
        .await;
        let (_, request) = office.request(json!("launch")).await;
        for name in ["reviewer-and-caller", "stranger"] {
            assert!(office.listed(name).await.is_empty());
            let approve = json!({"id": request, "decision": "approved"});
            let (status, body) =
                office.world.member(name).post("worker", "DecideApproval", approve, &[]).await;
            assert_eq!(status, 403);
            let record = office.worker.audit.records().pop().unwrap();
            assert_eq!((&record["decision"], &record["caller_id"]), (&json!("deny"), &json!(id(name))));
            assert_eq!(record["decision_id"], body["error"]["data"][0]["metadata"]["decisionId"]);
        }
        assert_eq!(office.listed("reviewer-1").await.len(), 1);
    }
}

#[tokio::test]
async fn any_one_of_several_patterns_will_do() {
    let office = Office::open().await;
    office.send("deploy", json!({"approvers": [id("ada"), id("grace")]})).await;
    for (name, shown) in [("ada", 1), ("grace", 1), ("reviewer-1", 0)] {
        assert_eq!(office.listed(name).await.len(), shown, "{name}");
    }
}

#[tokio::test]
async fn policy_judges_each_request_by_its_capability_and_action() {
    let office = Office::open().await;
    let (_, staging) = office.request(json!("staging")).await;
    let (_, production) = office.request(json!("production")).await;
    let desk = office.desk("reviewer-1");
    for closed in ["ListApprovals", "DecideApproval"] {
        office.worker.policy.set(move |input| {
            let is_closed = input.operation() == closed && input.arguments() == Some(&json!("production"));
            if is_closed { Verdict::denied() } else { Verdict::allow() }
        });
        let [request] = &office.listed("reviewer-1").await[..] else { panic!() };
        assert_eq!(request.id, staging);
    }
    assert!(is_denied(desk.decide(ApprovalDecision::approve(production)).await));
    let asked = office.worker.policy.last();
    assert_eq!((&asked["action"], &asked["caller_spiffe_id"]), (&json!("deploy"), &json!(id("reviewer-1"))));
    desk.decide(ApprovalDecision::approve(staging)).await.unwrap();
}

#[tokio::test]
async fn a_policy_that_fails_on_one_request_fails_the_list_and_does_not_shorten_it() {
    let office = Office::open().await;
    office.request(json!("launch")).await;
    office
        .worker
        .policy
        .set(|input| input.arguments().map_or_else(Verdict::allow, |_| Verdict::failed("broken")));
    let outcome = office.desk("reviewer-1").list("").await;
    assert!(matches!(outcome, Err(CallError::Unreachable(error)) if error.retry_after().is_some()));
}

#[tokio::test]
async fn only_whom_policy_allows_learns_that_an_id_is_unknown() {
    let office = Office::open().await;
    let desk = office.desk("reviewer-1");
    let (waiting, _) = office.request(json!("launch")).await;
    for unknown in ["", "nothing", waiting.id.as_str(), &format!("{}.0", waiting.id)] {
        assert!(is_not_found(desk.decide(ApprovalDecision::approve(unknown)).await), "{unknown}");
    }
    office.worker.policy.deny_all();
    assert!(is_denied(desk.decide(ApprovalDecision::approve("nothing")).await));
    assert!(is_denied(desk.list("").await));
}

#[tokio::test]
async fn the_approvers_own_policy_comes_first() {
    let office = Office::open().await;
    let (_, request) = office.request(json!("launch")).await;
    let reviewer = office.world.member("reviewer-1");
    reviewer.policy.deny_all();
    let outcome =
        reviewer.outbound().approvals("worker").unwrap().decide(ApprovalDecision::approve(request)).await;
    assert!(matches!(outcome, Err(CallError::Denied { side: Side::Caller, .. })));
    assert_eq!(reviewer.policy.last()["operation"], "DecideApproval");
    assert_eq!(office.listed("reviewer-2").await.len(), 1);
}

#[tokio::test]
async fn an_unfit_ruling_names_its_field_and_leaves_the_request_open() {
    let office = Office::open().await;
    let (waiting, request) = office.request(json!("launch")).await;
    let reviewer = office.world.member("reviewer-1");
    for (field, mut params) in [
        ("digest", json!({"decision": "approved", "digest": "00"})),
        ("digest", json!({"decision": "approved", "digest": ""})),
        ("digets", json!({"decision": "approved", "digets": "00"})),
        ("feedback", json!({"decision": "changes_requested"})),
        ("feedback", json!({"decision": "changes_requested", "feedback": " "})),
        ("feedback", json!({"decision": "approved", "feedback": "x".repeat(4097)})),
        ("decision", json!({"decision": "expired"})),
        ("decision", json!({"decision": "maybe"})),
    ] {
        params["id"] = json!(request);
        let (_, body) = reviewer.post("worker", "DecideApproval", params, &[]).await;
        assert_eq!(body["error"]["code"], -32602, "{body}");
        assert!(body["error"]["message"].as_str().unwrap().contains(field), "{body}");
    }
    let digest = &office.listed("reviewer-1").await[0].digest;
    office.desk("reviewer-1").decide(ApprovalDecision::approve(request).digest(digest)).await.unwrap();
    assert_eq!(office.output(&waiting).await["decision"], "approved");
}

#[tokio::test]
async fn the_request_of_a_canceled_task_cannot_be_decided() {
    let office = Office::open().await;
    let (waiting, request) = office.request(json!("launch")).await;
    office.caller.cancel_task(waiting.id).await.unwrap();
    assert!(office.listed("reviewer-1").await.is_empty());
    assert!(is_not_found(office.desk("reviewer-1").decide(ApprovalDecision::approve(request)).await));
}

#[tokio::test]
async fn pages_are_bounded_and_hold_each_request_once() {
    let office = Office::open().await;
    let mut open = HashSet::new();
    for number in 0..105 {
        open.insert(office.request(json!(number)).await.1);
    }
    let desk = office.desk("reviewer-1");
    let first = desk.list("").await.unwrap();
    let second = desk.list(&first.next_page_token).await.unwrap();
    assert_eq!((first.approvals.len(), second.approvals.len(), &*second.next_page_token), (100, 5, ""));
    assert_eq!(open, first.approvals.into_iter().chain(second.approvals).map(|request| request.id).collect());
    assert!(
        matches!(desk.list("\0").await, Err(CallError::Protocol(error)) if error.field() == Some("pageToken"))
    );
}

#[tokio::test]
async fn an_approver_sees_on_whose_behalf_a_request_is_made() {
    let office = Office::open().await;
    let relay = office.world.member("reviewer-and-caller");
    let pass_on = Capability::new("pass", |ctx: Context, input: Value| async move {
        Ok(ctx.call::<_, Value>("worker", "deploy", &input).await?)
    });
    let _relay = relay.start(relay.builder().capability(pass_on)).await;
    let origin = office.world.member("reviewer-2").outbound().client("reviewer-and-caller").unwrap();
    let send = ask("pass", json!({"action": 1}));
    origin.send_message(send.returning_immediately()).await.unwrap();

    until(async || !office.listed("reviewer-1").await.is_empty()).await;
    let request = office.listed("reviewer-1").await.remove(0);
    assert_eq!((request.chain, request.chain_attested_by), (vec![id("reviewer-2")], None));
    assert!(office.listed("reviewer-2").await.is_empty());
}
