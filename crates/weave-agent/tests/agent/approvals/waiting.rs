use std::time::Duration;

use serde_json::json;
use weave_a2a::TaskState;
use weave_agent::{Approval, ApprovalDecision, Capability, Context, NoInput};
use weave_authz::Verdict;

use super::{Office, REVIEWERS, is_not_found, request_id};
use crate::world::{PATIENCE, id, until};

#[tokio::test]
async fn each_decision_reaches_the_capability_once_whether_or_not_it_is_durable() {
    let office = Office::open().await;
    let desk = office.desk("reviewer-1");
    for capability in ["deploy", "fleeting"] {
        for (decision, feedback) in
            [("approved", None), ("rejected", Some("no")), ("changes_requested", Some("less"))]
        {
            let waiting = office.send(capability, json!({"action": "launch"})).await;
            let request = request_id(&waiting);
            let approval_decision = match decision {
                "approved" => ApprovalDecision::approve(&request),
                "rejected" => ApprovalDecision::reject(&request).feedback("no"),
                _ => ApprovalDecision::request_changes(&request, "less"),
            };
            let answer = desk.decide(approval_decision).await.unwrap();
            assert_eq!(answer.is_approved(), decision == "approved");
            assert_eq!((&*answer.decision().to_string(), answer.feedback()), (decision, feedback));
            assert!(is_not_found(desk.decide(ApprovalDecision::approve(&request)).await));
            assert_eq!(answer.approver(), Some(&id("reviewer-1")));
            assert_eq!(office.output(&waiting).await, json!(answer));
        }
    }
}

#[tokio::test]
async fn after_its_expiry_or_timeout_nobody_can_approve_a_request() {
    let office = Office::open().await;
    for capability in ["deploy", "fleeting"] {
        for limit in ["expires_ms", "timeout_ms"] {
            let sent = office.send(capability, json!({limit: 50})).await;
            let expected = json!({"decision": "expired", "approver": null, "feedback": null});
            assert_eq!(office.output(&sent).await, expected);
            let told = office.ended(&sent).await.history.into_iter().chain(sent.status.message);
            let request =
                told.filter_map(|message| message.metadata.get("approvalId").cloned()).next().unwrap();
            let late = ApprovalDecision::approve(request.as_str().unwrap());
            assert!(is_not_found(office.desk("reviewer-1").decide(late).await));
        }
    }
}

#[tokio::test]
async fn an_unfit_request_fails_the_task_with_the_reason() {
    let office = Office::open().await;
    for (input, reason) in [
        (json!({"approvers": []}), "approver patterns"),
        (json!({"approvers": [REVIEWERS, "reviewers"]}), "pattern is not valid"),
        (json!({"action": "x".repeat(64 << 10)}), "over 64 KiB"),
        (json!({"title": "x".repeat(257)}), "over 256 bytes"),
        (json!({"approvers": ["group:corp"]}), "pattern is not valid"),
        (json!({"quorum": 0}), "from 1 to 64"),
        (json!({"quorum": 65}), "from 1 to 64"),
        (json!({"signed_in_ms": 999}), "less than a second"),
        (json!({"expires_ms": 367_u64 * 86_400_000}), "366 days"),
    ] {
        let failed = office.send("deploy", input).await.status;
        assert_eq!(failed.state, TaskState::Failed);
        assert!(failed.text().contains(reason), "{}", failed.text());
    }
}

#[tokio::test]
async fn an_approved_task_does_not_go_on_if_its_caller_has_lost_the_right() {
    let limits = weave_tasks::Limits::default().refusal_grace(Duration::from_millis(200));
    let office = Office::with(|worker| worker.builder().task_limits(limits)).await;
    for capability in ["deploy", "fleeting"] {
        office.worker.policy.allow_all();
        let waiting = office.send(capability, json!({})).await;
        office.worker.policy.set(|input| match input.operation() {
            "SendMessage" => Verdict::denied().with_reason("closed today"),
            _ => Verdict::allow(),
        });
        office.desk("reviewer-1").decide(ApprovalDecision::approve(request_id(&waiting))).await.unwrap();
        let ended = office.ended(&waiting).await.status;
        assert_eq!(ended.state, TaskState::Failed);
        assert!(ended.text().contains("closed today"), "{}", ended.text());
    }
}

#[tokio::test]
async fn a_request_stays_open_past_a_look_at_it_and_past_a_short_wait() {
    for is_durable in [true, false] {
        let by_hand = Capability::new("by-hand", |ctx: Context, _: NoInput| async move {
            let request = ctx.request_approval(Approval::of("launch").approvers(REVIEWERS)).await?;
            let look = ctx.approval_status(&request).await?;
            let short = ctx.wait_for_approval(&request, Duration::from_millis(10)).await?;
            let is_unknown = ctx.approval_status("another's").await.is_err();
            ctx.chunk(json!([look, short, is_unknown]), true).await?;
            let long = ctx.wait_for_approval(&request, PATIENCE).await?;
            assert!(long.is_some() && long == ctx.approval_status(&request).await?);
            Ok(())
        });
        let by_hand = if is_durable { by_hand.durable() } else { by_hand };
        let office = Office::with(|worker| worker.builder().capability(by_hand)).await;
        let waiting = office.send("by-hand", json!({})).await;
        until(async || !office.caller.get_task(waiting.id.clone()).await.unwrap().artifacts.is_empty()).await;
        office.desk("reviewer-1").decide(ApprovalDecision::approve(request_id(&waiting))).await.unwrap();
        assert_eq!(office.output(&waiting).await, json!([null, null, true]));
    }
}
