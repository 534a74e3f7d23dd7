use std::{future, sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::json;
use tokio::{sync::watch, time::timeout};
use weave_authz::{
    AllowAll, AuditLevel, AuditLog, Authorizer, Changes, Enforcer, Mode, PolicyInput, RefusalKind, Verdict,
    async_trait,
};

use crate::fixtures::{PATIENCE, Recorder, call, eventually};

struct Judge<F>(F);

#[async_trait]
impl<F: Fn(&PolicyInput) -> Verdict + Send + Sync + 'static> Authorizer for Judge<F> {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        self.0(input)
    }
}

fn saying(verdict: Verdict) -> Arc<dyn Authorizer> {
    Arc::new(Judge(move |_: &PolicyInput| verdict.clone()))
}

struct Hanging;

#[async_trait]
impl Authorizer for Hanging {
    async fn decide(&self, _: &PolicyInput) -> Verdict {
        future::pending().await
    }

    async fn health(&self) -> Result<(), String> {
        future::pending().await
    }

    fn patience(&self) -> Duration {
        Duration::from_millis(20)
    }
}

#[tokio::test]
async fn only_allow_passes_and_in_permissive_mode_unavailable() {
    use RefusalKind::{Denied, Failed, Unavailable, Undefined};
    let table = [
        (Verdict::allow(), "allow", None, None),
        (Verdict::denied(), "denied", Some(Denied), Some(Denied)),
        (Verdict::undefined(), "undefined", Some(Undefined), Some(Undefined)),
        (Verdict::failed("x"), "failed", Some(Failed), Some(Failed)),
        (Verdict::unavailable("x"), "unavailable", Some(Unavailable), None),
    ];
    for (verdict, outcome, strict, permissive) in table {
        for (mode, expected) in [(Mode::Strict, strict), (Mode::Permissive, permissive)] {
            let recorder = Recorder::default();
            let enforcer = Enforcer::new(saying(verdict.clone()), mode, recorder.log());
            let result = enforcer.check(&call(), AuditLevel::Info).await;
            assert_eq!(result.err().map(|refusal| refusal.kind()), expected, "{outcome} in {mode}");
            let [record] = &recorder.records()[..] else { panic!("not one record") };
            assert_eq!(record["outcome"], outcome);
            assert_eq!(record["decision"], if expected.is_none() { "allow" } else { "deny" });
        }
    }
}

#[tokio::test]
async fn disabled_mode_asks_nothing_but_is_audited() {
    let recorder = Recorder::default();
    let enforcer = Enforcer::new(Arc::new(Hanging), Mode::Disabled, recorder.log());
    let permit = enforcer.check(&call(), AuditLevel::Info).await.unwrap();
    let record = &recorder.records()[0];
    assert_eq!(record["decision_id"], permit.decision_id());
    assert_eq!((&record["mode"], &record["outcome"]), (&json!("disabled"), &json!("skipped")));
}

#[tokio::test]
async fn a_refusal_from_outside_policy_is_audited_even_when_policy_is_disabled() {
    let recorder = Recorder::default();
    let enforcer = Enforcer::new(Arc::new(AllowAll), Mode::Disabled, recorder.log());
    let refusal = enforcer.refuse(&call(), AuditLevel::Warning, "not an admin").await;
    assert_eq!((refusal.kind(), refusal.reason()), (RefusalKind::Denied, "not an admin"));
    let record = &recorder.records()[0];
    assert_eq!(record["decision_id"], refusal.decision_id());
    assert_eq!((&record["decision"], &record["reason"]), (&json!("deny"), &json!("not an admin")));
}

#[tokio::test]
async fn a_panicking_or_hanging_authorizer_fails_even_in_permissive_mode() {
    let panicking = Judge(|_: &PolicyInput| -> Verdict { panic!("secret") });
    for authorizer in [Arc::new(panicking) as Arc<dyn Authorizer>, Arc::new(Hanging)] {
        let enforcer = Enforcer::new(authorizer, Mode::Permissive, AuditLog::off());
        assert_eq!(enforcer.check(&call(), AuditLevel::Info).await.unwrap_err().kind(), RefusalKind::Failed);
    }
    assert!(Enforcer::new(Arc::new(Hanging), Mode::Strict, AuditLog::off()).health().await.is_err());
}

#[tokio::test]
async fn internal_detail_is_shown_only_on_request() {
    let recorder = Recorder::default();
    let enforcer = Enforcer::new(saying(Verdict::failed("secret")), Mode::Strict, recorder.log());
    let refusal = enforcer.check(&call(), AuditLevel::Info).await.unwrap_err();
    assert_eq!(refusal.detail(), Some("secret"));
    let shown = format!("{refusal} {refusal:?} {} {:?}", refusal.reason(), recorder.records());
    assert!(!shown.contains("secret"), "{shown}");
}

#[test]
fn a_reason_is_one_bounded_line() {
    let verdict = Verdict::denied().with_reason(format!("a\r\n\u{1b}b{}", "é".repeat(9000)));
    let reason = verdict.reason().unwrap();
    assert!(reason.starts_with("a   bé"));
    assert_eq!(reason.chars().count(), 512);
}

#[tokio::test]
async fn each_check_stamps_the_time_and_the_mode_afresh() {
    let input = call();
    let made = input.timestamp();
    let fresh = Judge(move |seen: &PolicyInput| {
        let is_stamped = seen.timestamp() > made && json!(seen)["validation_mode"] == "permissive";
        if is_stamped { Verdict::allow() } else { Verdict::denied() }
    });
    let enforcer = Enforcer::new(Arc::new(fresh), Mode::Permissive, AuditLog::off());
    eventually("the stamp moves on", async || enforcer.check(&input, AuditLevel::Info).await.is_ok()).await;
}

#[tokio::test]
async fn an_interval_ends_although_the_wait_keeps_being_cancelled() {
    let mut changes = Changes::every(Duration::from_millis(200));
    eventually("the interval ends", async || {
        timeout(Duration::from_millis(5), changes.changed()).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn an_announcement_is_heard_once_and_a_closed_channel_is_silent() {
    let (sender, receiver) = watch::channel(());
    let mut changes = Changes::announced(receiver);
    assert!(changes.changed().now_or_never().is_none());
    sender.send_replace(());
    timeout(PATIENCE, changes.changed()).await.unwrap();
    drop(sender);
    assert!(changes.changed().now_or_never().is_none());
    assert!(Changes::never().changed().now_or_never().is_none());
}
