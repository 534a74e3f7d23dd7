use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use weave_authz::{
    AllowAll, AuditLevel, Authorizer, Enforcer, Mode, PolicyInput, Rules, Verdict, async_trait,
};

use crate::fixtures::{Recorder, call, eventually};

fn shadowed(real: impl Authorizer, shadow: impl Authorizer) -> (Enforcer, Recorder) {
    let audit = Recorder::default();
    (Enforcer::new(Arc::new(real), Mode::Strict, audit.log()).with_shadow(Arc::new(shadow)), audit)
}

fn shadow_records(audit: &Recorder) -> Vec<Value> {
    audit.records().into_iter().filter(|record| record["event_type"] == "SHADOW_CHECK").collect()
}

async fn first_shadow_record(audit: &Recorder) -> Value {
    eventually("the shadow has answered", async || !shadow_records(audit).is_empty()).await;
    shadow_records(audit).remove(0)
}

#[tokio::test]
async fn it_is_audited_under_the_real_decisions_id_and_changes_nothing() {
    let (enforcer, audit) = shadowed(AllowAll, Rules::new(Vec::new()));
    let permit = enforcer.check(&call().with_message("secret"), AuditLevel::Info).await.unwrap();
    let record = first_shadow_record(&audit).await;
    assert_eq!(record["decision_id"], permit.decision_id());
    assert_eq!(
        [&record["details"]["decision"], &record["details"]["differs"]],
        [&json!("deny"), &json!(true)]
    );
    assert!(!record.to_string().contains("secret"));

    let (enforcer, audit) = shadowed(Rules::new(Vec::new()), AllowAll);
    enforcer.check(&call(), AuditLevel::Info).await.unwrap_err();
    assert_eq!(first_shadow_record(&audit).await["details"]["decision"], "allow");

    let (enforcer, audit) = shadowed(AllowAll, AllowAll);
    enforcer.check(&call(), AuditLevel::Info).await.unwrap();
    assert_eq!(first_shadow_record(&audit).await["details"]["differs"], false);
}

struct Broken;

#[async_trait]
impl Authorizer for Broken {
    async fn decide(&self, _: &PolicyInput) -> Verdict {
        panic!("broken")
    }

    async fn health(&self) -> Result<(), String> {
        Err("broken".into())
    }
}

#[tokio::test]
async fn one_that_panics_is_audited_as_failed_each_time_and_the_agent_stays_healthy() {
    let (enforcer, audit) = shadowed(AllowAll, Broken);
    for _ in 0..2 {
        enforcer.check(&call(), AuditLevel::Info).await.unwrap();
    }
    eventually("both are audited", async || shadow_records(&audit).len() == 2).await;
    assert!(shadow_records(&audit).iter().all(|record| record["details"]["outcome"] == "failed"));
    assert_eq!(enforcer.health().await, Ok(()));
}

/// Blocks its thread until the sender is dropped.
struct Stuck(Mutex<mpsc::Receiver<()>>);

#[async_trait]
impl Authorizer for Stuck {
    async fn decide(&self, _: &PolicyInput) -> Verdict {
        self.0.lock().recv().unwrap_err();
        Verdict::denied()
    }
}

#[tokio::test]
async fn one_that_blocks_holds_up_no_call_and_what_it_missed_is_counted() {
    const CALLS: u64 = 500;
    let (release, gate) = mpsc::channel();
    let (enforcer, audit) = shadowed(AllowAll, Stuck(Mutex::new(gate)));
    for _ in 0..CALLS {
        enforcer.check(&call(), AuditLevel::Info).await.unwrap();
    }
    drop(release);
    eventually("every call is answered or counted", async || {
        let records = shadow_records(&audit);
        records.iter().map(|record| 1 + record["details"]["skipped"].as_u64().unwrap()).sum::<u64>() == CALLS
    })
    .await;
    assert!(shadow_records(&audit).len() <= 129);
}
