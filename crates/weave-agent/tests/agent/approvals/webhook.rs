use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use aws_lc_rs::hmac;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use weave_agent::{
    Approval, ApprovalDecision, ApprovalWebhook, Capability, Context, NoInput, SecretSource, StartError,
};

use super::{Office, REVIEWERS, request_id};
use crate::{
    push::Hook,
    world::{World, id, until},
};

fn webhook(url: &str, secret: &str) -> (ApprovalWebhook, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, secret).unwrap();
    (ApprovalWebhook::new(url, SecretSource::file(file.path())).unwrap(), file)
}

#[tokio::test]
async fn an_announcement_is_signed_and_leaves_the_action_out() {
    let hook = Hook::start().await;
    let (webhook, _secret) = webhook(&hook.config("/new").url, "\u{feff}shared\r\n");
    let office = Office::with(|worker| worker.builder().approval_webhook(webhook)).await;
    let (waiting, request) = office.request(json!("secret-action")).await;
    until(async || !hook.bodies("/new").is_empty()).await;

    let (_, headers, body) = hook.posts.lock()[0].clone();
    let expected = json!({
        "event": "approval_requested", "id": request, "taskId": waiting.id, "agent": office.agent.id(),
        "capability": "deploy", "requester": id("reviewer-and-caller"), "approvers": [REVIEWERS], "quorum": 1,
    });
    assert_eq!(body, expected);
    let (time, signature) = headers["weave-signature"].to_str().unwrap()[2..].split_once(",v1=").unwrap();
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"shared"), format!("{time}.{body}").as_bytes());
    assert_eq!(signature, tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>());
}

#[tokio::test]
async fn an_announcement_leads_to_the_request_in_the_console() {
    let hook = Hook::start().await;
    let (webhook, _secret) = webhook(&hook.config("/new").url, "shared");
    for url in
        ["http://console.invalid/", "https://console.invalid/#/", "https://console.invalid/?a", "console"]
    {
        assert!(webhook.clone().with_console_url(url).is_err(), "{url}");
    }
    let webhook = webhook.with_console_url("https://console.invalid/_console").unwrap();
    let office = Office::with(|worker| worker.builder().approval_webhook(webhook)).await;
    let (_, request) = office.request_with(json!({"quorum": 2})).await;
    until(async || !hook.bodies("/new").is_empty()).await;
    let body = &hook.bodies("/new")[0];
    let agent = "spiffe%3A%2F%2Fexample.org%2Fagent%2Fworker";
    assert_eq!(body["url"], format!("https://console.invalid/_console/#/approvals/{agent}/{request}"));
    assert_eq!(body["quorum"], 2);
}

#[tokio::test]
async fn a_replay_does_not_announce_again() {
    let hook = Hook::start().await;
    let (webhook, _secret) = webhook(&hook.config("/new").url, "shared");
    // The handler's future holds a clone of `runs`, which it drops when the task parks.
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = Arc::downgrade(&runs);
    let counted = Capability::new("counted", move |ctx: Context, _: NoInput| {
        let runs = counter.upgrade().unwrap();
        async move {
            runs.fetch_add(1, SeqCst);
            ctx.approval(Approval::of("launch").approvers(REVIEWERS)).await?;
            Ok(json!([runs.load(SeqCst)]))
        }
    });
    let office =
        Office::with(|worker| worker.builder().approval_webhook(webhook).capability(counted.durable())).await;
    let waiting = office.send("counted", json!({})).await;
    until(async || Arc::strong_count(&runs) == 1 && !hook.bodies("/new").is_empty()).await;
    office.desk("reviewer-1").decide(ApprovalDecision::approve(request_id(&waiting))).await.unwrap();
    assert_eq!(office.output(&waiting).await, json!([2]));
    assert_eq!(hook.bodies("/new").len(), 1);
}

#[tokio::test]
async fn any_refusal_is_tried_again_and_a_redirect_is_not_followed() {
    let hook = Hook::start().await;
    for path in ["/307", "/401", "/503"] {
        let (webhook, _secret) = webhook(&hook.config(path).url, "shared");
        let office = Office::with(|worker| worker.builder().approval_webhook(webhook)).await;
        let (waiting, request) = office.request(json!("launch")).await;
        until(async || hook.bodies(path).len() >= 2).await;
        office.desk("reviewer-1").decide(ApprovalDecision::approve(request)).await.unwrap();
        assert_eq!(office.output(&waiting).await["decision"], "approved");
    }
    assert!(hook.bodies("/elsewhere").is_empty());
}

#[tokio::test]
async fn a_webhook_that_never_answers_does_not_hold_the_task() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (webhook, _secret) = webhook(&format!("http://{}/", silent.local_addr().unwrap()), "shared");
    let office = Office::with(|worker| worker.builder().approval_webhook(webhook)).await;
    let (waiting, request) = office.request(json!("launch")).await;
    office.desk("reviewer-1").decide(ApprovalDecision::approve(request)).await.unwrap();
    assert_eq!(office.output(&waiting).await["decision"], "approved");
}

#[tokio::test]
async fn an_exposed_url_or_an_empty_secret_is_refused_before_the_start() {
    for url in ["http://hooks.invalid/", "https://me:pw@hooks.invalid/", "ftp://localhost/", "hooks"] {
        assert!(ApprovalWebhook::new(url, SecretSource::env("UNREAD")).is_err(), "{url}");
    }
    let (webhook, _secret) = webhook(&Hook::start().await.config("/new").url, "\n");
    let refusal =
        World::new().member("worker").builder().approval_webhook(webhook).start().await.unwrap_err();
    assert!(matches!(&refusal, StartError::ApprovalWebhook(_)) && refusal.to_string().ends_with("is empty"));
}

#[tokio::test]
async fn a_request_that_policy_demands_is_announced_and_audited_like_any_other() {
    let hook = Hook::start().await;
    let (webhook, _secret) = webhook(&hook.config("/new").url, "shared");
    let office = Office::with(|worker| worker.builder().approval_webhook(webhook)).await;
    office.worker.demand(weave_authz::Direction::Inbound, &[json!({"approvers": [REVIEWERS]})]);
    let (waiting, request) = office.request(json!("deploy")).await;
    until(async || !hook.bodies("/new").is_empty()).await;
    let body = &hook.bodies("/new")[0];
    assert_eq!(
        [&body["id"], &body["taskId"], &body["capability"]],
        [&json!(request), &json!(waiting.id), &json!("deploy")]
    );

    let decide = async |name| office.desk(name).decide(ApprovalDecision::approve(&request)).await;
    assert!(super::is_denied(decide("reviewer-and-caller").await));
    decide("reviewer-1").await.unwrap();
    assert_eq!(office.events("APPROVAL_DECIDED")[0]["details"]["approval_id"], request);
    // The capability then asks for an approval of its own.
    until(async || hook.bodies("/new").len() == 2).await;
}
