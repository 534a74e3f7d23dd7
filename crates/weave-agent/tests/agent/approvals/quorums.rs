//! Requests that several must approve, and what is told of a request that has ended.

use serde_json::json;
use tokio::sync::Barrier;
use weave_a2a::{TaskState, Timestamp};
use weave_agent::{ApprovalAnswer, ApprovalDecision, CallError, Decision, Vote};
use weave_authz::Verdict;

use super::{
    Office,
    audit::{Together, office},
    is_denied, request_id,
};
use crate::world::id;

impl Office {
    async fn approve(&self, approver: &str, request: &str) -> Result<ApprovalAnswer, CallError> {
        self.desk(approver).decide(ApprovalDecision::approve(request)).await
    }
}

#[tokio::test]
async fn a_task_waits_for_its_quorum_and_is_told_of_every_approver() {
    for capability in ["deploy", "fleeting"] {
        let (office, before) = (Office::open().await, Timestamp::now());
        let waiting = office.send(capability, json!({"quorum": 3})).await;
        let request = request_id(&waiting);
        let first = ApprovalDecision::approve(&request).feedback("for the capability");
        let first = office.desk("reviewer-1").decide(first).await.unwrap();
        assert_eq!((first.is_approved(), first.needed()), (false, 2));
        assert!(is_denied(office.approve("reviewer-1", &request).await));
        assert_eq!(
            office.listed("reviewer-1").await[0].hindrance.as_ref().unwrap().reason,
            "already_approved"
        );

        let [shown] = &office.listed("reviewer-2").await[..] else { panic!() };
        assert_eq!((&shown.id, shown.quorum, &shown.hindrance), (&request, 3, &None));
        assert_eq!(Vec::from_iter(shown.votes.iter().map(Vote::approver)), [&id("reviewer-1")]);
        assert!((before..=shown.votes[0].at).contains(&shown.asked_at.unwrap()));
        assert_eq!(json!(shown.trace_id), office.events("AUTH_CHECK")[0]["trace_id"]);
        let second = office.approve("reviewer-2", &request).await.unwrap();
        assert!(!json!([json!(shown), json!(second)]).to_string().contains("for the capability"));
        let state = office.caller.get_task(waiting.id.clone()).await.unwrap().status.state;
        assert_eq!((second.needed(), state), (1, TaskState::AuthRequired));

        assert!(office.approve("reviewer-3", &request).await.unwrap().is_approved());
        let told: ApprovalAnswer = serde_json::from_value(office.output(&waiting).await).unwrap();
        let all = ["reviewer-1", "reviewer-2", "reviewer-3"].map(id);
        assert!(told.is_approved() && told.approvers().eq(&all) && told.approver() == all.last());
        assert_eq!(told.votes()[0].feedback.as_deref(), Some("for the capability"));

        let counted = office.events("APPROVAL_COUNTED");
        let counted =
            counted.iter().map(|record| [&record["details"]["approver"], &record["details"]["needed"]]);
        assert_eq!(json!(Vec::from_iter(counted)), json!([[all[0], 2], [all[1], 1]]));
        let [decided] = &office.events("APPROVAL_DECIDED")[..] else { panic!() };
        assert_eq!(decided["details"]["approved_by"], json!(all));
    }
}

#[tokio::test]
async fn one_refusal_ends_a_request_even_from_someone_who_had_approved() {
    let office = Office::open().await;
    for (refuser, decision) in [("reviewer-2", "rejected"), ("reviewer-1", "changes_requested")] {
        let (waiting, request) = office.request_with(json!({"quorum": 2})).await;
        office.approve("reviewer-1", &request).await.unwrap();
        let refusal = json!({"id": request, "decision": decision, "feedback": "no"});
        office.desk(refuser).decide(serde_json::from_value(refusal).unwrap()).await.unwrap();
        let told: ApprovalAnswer = serde_json::from_value(office.output(&waiting).await).unwrap();
        assert_eq!((told.is_approved(), &*told.decision().to_string()), (false, decision));
        assert!(told.approvers().eq([&id("reviewer-1")]) && told.approver() == Some(&id(refuser)));
    }
}

#[tokio::test]
async fn no_vote_is_lost_in_a_race() {
    let office = office(Together(Barrier::new(5)), "nothing").await;
    let (waiting, request) = office.request_with(json!({"quorum": 5})).await;
    let names = Vec::from_iter((1..=5).map(|number| format!("reviewer-{number}")));
    let answers =
        futures::future::try_join_all(names.iter().map(|name| office.approve(name, &request))).await;
    let mut needed = Vec::from_iter(answers.unwrap().iter().map(ApprovalAnswer::needed));
    needed.sort_unstable();
    assert_eq!(needed, [0, 1, 2, 3, 4]);
    assert_eq!(office.output(&waiting).await["votes"].as_array().unwrap().len(), 5);
}

#[tokio::test]
async fn two_approvals_at_once_by_one_approver_count_once() {
    let office = office(Together(Barrier::new(2)), "nothing").await;
    let (waiting, request) = office.request_with(json!({"quorum": 2})).await;
    let outcomes =
        tokio::join!(office.approve("reviewer-1", &request), office.approve("reviewer-1", &request));
    let ((Ok(counted), refused) | (refused, Ok(counted))) = outcomes else { panic!() };
    assert!(counted.needed() == 1 && is_denied(refused));
    assert_eq!(office.caller.get_task(waiting.id).await.unwrap().status.state, TaskState::AuthRequired);
}

#[tokio::test]
async fn only_its_approvers_learn_how_a_request_ended() {
    let office = Office::open().await;
    let (waiting, request) = office.request(json!("launch")).await;
    assert_eq!(office.desk("reviewer-2").get(&request).await.unwrap().unwrap().outcome, None);
    let rejection = ApprovalDecision::reject(&request).feedback("for the capability");
    let vote = office.desk("reviewer-1").decide(rejection).await.unwrap().votes()[0].clone();
    office.output(&waiting).await;

    let ended = office.desk("reviewer-2").get(&request).await.unwrap().unwrap();
    assert_eq!((ended.outcome, &ended.action), (Some(Decision::Rejected), &json!("launch")));
    assert_eq!(ended.votes, [Vote { feedback: None, ..vote.clone() }]);
    let late = office.approve("reviewer-2", &request).await.unwrap_err().to_string();
    assert_eq!(late, format!("the request was rejected at {} by {}", vote.at, id("reviewer-1")));

    for outsider in ["stranger", "reviewer-and-caller"] {
        assert_eq!(office.desk(outsider).get(&request).await.unwrap(), None);
        let told = async |id: &str| {
            let approve = json!({"id": id, "decision": "approved"});
            office.world.member(outsider).post("worker", "DecideApproval", approve, &[]).await
        };
        assert_eq!(told(&request).await, told("unknown").await);
    }
    office.worker.policy.set(|input| input.arguments().map_or_else(Verdict::allow, |_| Verdict::denied()));
    assert_eq!(office.desk("reviewer-2").get(&request).await.unwrap(), None);
    assert!(is_denied(office.approve("reviewer-2", &request).await));
}

#[tokio::test]
async fn a_request_that_has_expired_says_so() {
    let office = Office::open().await;
    let sent = office.send("deploy", json!({"expires_ms": 50})).await;
    let told = office.ended(&sent).await.history.into_iter().chain(sent.status.message);
    let request = told.filter_map(|message| message.metadata.get("approvalId").cloned()).next().unwrap();
    let ended = office.desk("reviewer-1").get(request.as_str().unwrap()).await.unwrap().unwrap();
    assert_eq!(ended.outcome, Some(Decision::Expired));
}
