//! Posts to webhooks are stored until they are delivered.

use tempfile::NamedTempFile;
use weave_agent::{Approval, ApprovalWebhook, SecretSource};
use weave_authz::PolicyInput;

use super::*;
use crate::push::Hook;

#[tokio::test]
async fn an_announcement_that_is_not_delivered_outlives_a_stop_and_a_crash() {
    for crashes in [false, true] {
        let (stage, hook, secret) = (Stage::new(), Hook::start().await, NamedTempFile::new().unwrap());
        std::fs::write(&secret, "shared").unwrap();
        // This one takes connections and never answers.
        let down = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let live = async |url: String| {
            let job = Capability::new("job", |ctx: Context, _: NoInput| async move {
                ctx.approval(Approval::of("launch").approvers("spiffe://example.org/user/*")).await.map(drop)
            });
            let webhook = ApprovalWebhook::new(&url, SecretSource::file(secret.path())).unwrap();
            stage.live_as(stage.worker.builder().approval_webhook(webhook).capability(job.durable())).await
        };
        let life = live(format!("http://{}/", down.local_addr().unwrap())).await;
        let job = stage.submit().await;
        drop((down.accept().await.unwrap(), down));
        // Between its tries the task holds no lease.
        stage.parked(&job).await;
        if crashes {
            life.crash()
        } else {
            life.agent.stop().await
        }

        let _life = live(hook.config("/new").url).await;
        until(async || !hook.bodies("/new").is_empty()).await;
        stage.parked(&job).await;
        assert_eq!(hook.bodies("/new")[0]["taskId"], json!(job));
        assert!(stage.head(&job).await.wake_at().unwrap().remaining() > Duration::from_secs(3600));
    }
}

#[tokio::test]
async fn a_push_that_fails_is_kept_without_a_lease_and_loses_no_event() {
    let (stage, hook) = (Stage::new(), Hook::start().await);
    let job = Capability::new("job", |_: Context, _: NoInput| async { Ok("done") });
    let push = crate::push::loopback();
    let _life = stage.live_as(stage.worker.builder().push(push).capability(job)).await;
    let outage = |input: &PolicyInput| input.operation() == "CreateTaskPushNotificationConfig";
    let mut send = ask("job", json!({}));
    send.configuration.task_push_notification_config = Some(hook.config("/503"));
    let job = task(stage.client().send_message(send).await).id;
    stage
        .worker
        .policy
        .set(move |input| if outage(input) { Verdict::unavailable("away") } else { Verdict::allow() });

    until(async || stage.head(&job).await.wake_at().is_some_and(|at| !at.remaining().is_zero())).await;
    stage.worker.policy.allow_all();
    assert!(hook.story("/503").await.ends_with(&["WORKING", "done", "COMPLETED"].map(String::from)));
}
