use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use serde_json::{Value, json};
use tokio::sync::Barrier;
use weave_a2a::async_trait;
use weave_agent::{AgentBuilder, ApprovalDecision};
use weave_authz::{AllowAll, AuditLog, AuditSink, Authorizer, Enforcer, Mode, PolicyInput, Verdict};

use super::Office;
use crate::world::{Audit, id, until};

/// Holds some approvers until all have found the request open.
pub(super) struct Together(pub(super) Barrier);

#[async_trait]
impl Authorizer for Together {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        if input.operation() == "DecideApproval" {
            self.0.wait().await;
        }
        Verdict::allow()
    }
}

/// Fails to write the first record of one type.
struct Stumbling {
    audit: Audit,
    on: &'static str,
    tries: AtomicUsize,
}

impl AuditSink for Stumbling {
    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        let record: Value = serde_json::from_slice(line)?;
        if record["event_type"] == self.on && self.tries.fetch_add(1, SeqCst) == 0 {
            return Err(io::Error::other("disk full"));
        }
        self.audit.write(line)
    }
}

pub(super) async fn office(policy: impl Authorizer, stumbles_on: &'static str) -> Office {
    Office::with(|worker| {
        let sink = Stumbling { audit: worker.audit.clone(), on: stumbles_on, tries: 0.into() };
        let enforcer = Enforcer::new(Arc::new(policy), Mode::Strict, AuditLog::new(sink));
        AgentBuilder::new("test", worker.identity.clone(), enforcer, worker.transport())
    })
    .await
}

#[tokio::test]
async fn a_sink_gets_a_record_of_a_decision_without_the_action_or_the_feedback() {
    let office = Office::open().await;
    let (waiting, request) = office.request(json!("secret-action")).await;
    let digest = &office.listed("reviewer-1").await[0].digest;
    office
        .desk("reviewer-1")
        .decide(ApprovalDecision::request_changes(&request, "secret-feedback"))
        .await
        .unwrap();
    let [decided] = &office.events("APPROVAL_DECIDED")[..] else { panic!() };
    let requester = &office.events("AUTH_CHECK")[0]["caller_id"];
    let expected = json!({
        "approval_id": request, "task_id": waiting.id, "capability": "deploy",
        "requester": requester, "origin": requester,
        "approver": id("reviewer-1"), "decision": "changes_requested",
    });
    assert_eq!([&decided["details"], &decided["payload"]], [&expected, &json!({"digest": digest})]);
    assert!(office.events("AUTH_CHECK").iter().any(|check| check["decision_id"] == decided["decision_id"]));
    assert!(!json!(office.worker.audit.records()).to_string().contains("secret-"));
}

#[tokio::test]
async fn of_two_rulings_at_once_one_counts_and_the_log_claims_only_that() {
    let office = office(Together(Barrier::new(2)), "nothing").await;
    let (waiting, request) = office.request(json!("launch")).await;
    let (one, other) = (office.desk("reviewer-1"), office.desk("reviewer-2"));
    let outcomes = tokio::join!(
        one.decide(ApprovalDecision::approve(&request)),
        other.decide(ApprovalDecision::reject(&request))
    );
    let ((Ok(won), lost) | (lost, Ok(won))) = outcomes else { panic!() };
    let Err(weave_agent::CallError::Protocol(lost)) = lost else { panic!() };
    assert_eq!(lost.kind(), weave_a2a::ErrorKind::TaskNotFound);
    assert_eq!(lost.metadata()["decision"], won.decision().to_string());
    assert_eq!(lost.metadata()["decidedBy"], won.approver().unwrap().as_str());
    assert_eq!(office.output(&waiting).await, json!(won));
    let [decided] = &office.events("APPROVAL_DECIDED")[..] else { panic!() };
    assert_eq!(decided["details"]["approver"], json!(won.approver()));
    assert_eq!(office.events("APPROVAL_TOO_LATE").len(), 1);
}

#[tokio::test]
async fn a_ruling_that_cannot_be_audited_is_not_taken() {
    let office = office(AllowAll, "APPROVAL_SUBMITTED").await;
    let (waiting, request) = office.request(json!("launch")).await;
    let desk = office.desk("reviewer-1");
    assert!(matches!(
        desk.decide(ApprovalDecision::approve(&request)).await,
        Err(weave_agent::CallError::Unreachable(_))
    ));
    desk.decide(ApprovalDecision::reject(&request)).await.unwrap();
    assert_eq!(office.output(&waiting).await["decision"], "rejected");
}

#[tokio::test]
async fn the_record_of_a_decision_that_was_taken_is_written_once_the_log_recovers() {
    let office = office(AllowAll, "APPROVAL_DECIDED").await;
    let (_, request) = office.request(json!("launch")).await;
    office.desk("reviewer-1").decide(ApprovalDecision::approve(request)).await.unwrap();
    until(async || office.events("APPROVAL_DECIDED").len() == 1).await;
}

#[tokio::test]
async fn a_ruling_is_on_the_disk_before_it_counts() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("audit.jsonl");
    let never = std::time::Duration::from_secs(3600);
    let log = weave_authz::AuditSettings::default().checkpoint_interval(never).file(&path).unwrap();
    let enforcer = Enforcer::new(Arc::new(AllowAll), Mode::Strict, log.clone());
    let builder = |worker: &mut crate::world::Member| {
        AgentBuilder::new("test", worker.identity.clone(), enforcer, worker.transport())
    };
    let office = Office::with(builder).await;
    let (_, request) = office.request(json!("launch")).await;
    assert_eq!(log.records_synced(), 0);
    office.desk("reviewer-1").decide(ApprovalDecision::approve(request)).await.unwrap();
    let records = std::fs::read_to_string(&path).unwrap();
    let before = records.lines().position(|line| line.contains("APPROVAL_SUBMITTED")).unwrap();
    assert!(log.records_synced() > before as u64);
    office.agent.stop().await;
    assert_eq!(log.records_synced(), log.records_written());
}
