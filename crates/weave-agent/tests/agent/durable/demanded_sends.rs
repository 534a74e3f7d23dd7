//! Messages that policy keeps from a capability until they are approved.

use weave_a2a::{ErrorKind, Part};
use weave_authz::Direction::Inbound;

use super::*;
use crate::demands::{demand, demanding, task_in};

/// Notes its input, which knows nothing of approvals.
fn pay(effects: &Effects) -> Capability {
    let effects = effects.clone();
    Capability::new("job", move |_, input: Value| {
        effects.note(input.to_string());
        async { Ok("paid") }
    })
}

/// Notes the answer to its question.
fn asks(effects: &Effects) -> Capability {
    let effects = effects.clone();
    Capability::new("job", move |ctx: Context, _: NoInput| {
        let effects = effects.clone();
        async move { effects.step(&ctx, &ctx.ask("How much?").await?.text()).await }
    })
}

fn durable_if(is_durable: bool, job: Capability) -> Capability {
    if is_durable { job.durable() } else { job }
}

#[tokio::test]
async fn a_task_starts_only_with_its_quorum_and_outlives_crashes_and_restarts_even_if_it_is_not_durable() {
    for is_durable in [true, false] {
        let stage = Stage::new();
        let live = async || stage.live_with(durable_if(is_durable, pay(&stage.effects))).await;
        stage.worker.demand(Inbound, &[demand("finance", 2)]);
        let life = live().await;
        let waiting = task(stage.client().send_message(ask("job", json!({"amount": 5000}))).await);
        assert_eq!(waiting.status.state, TaskState::AuthRequired);
        assert_eq!(stage.head(&waiting.id).await.runner(), None);

        let request = stage.world.desk("finance-1", "worker").approve().await;
        assert_eq!((&request.action, request.quorum), (&json!({"amount": 5000}), 2));
        assert_eq!(json!(waiting.status)["message"]["metadata"]["approvalId"], request.id);
        life.crash();
        live().await.agent.stop().await;

        let _life = live().await;
        assert_eq!(stage.head(&waiting.id).await.state(), TaskState::AuthRequired);
        assert!(stage.effects.all().is_empty());
        assert_eq!(stage.world.desk("finance-2", "worker").approve().await.id, request.id);
        assert_eq!(stage.ended(&waiting.id).await.output(), "paid");
        assert_eq!(stage.effects.all(), [r#"{"amount":5000}"#]);
        assert_eq!(stage.head(&waiting.id).await.is_durable(), is_durable);

        let records = stage.worker.audit.everything();
        assert_eq!(records.iter().filter(|record| record["event_type"] == "TASK_STARTED").count(), 1);
    }
}

#[tokio::test]
async fn one_rejection_an_expiry_or_a_cancel_ends_it_unheard() {
    let stage = Stage::new();
    let _life = stage.live_with(pay(&stage.effects)).await;
    let (finance, legal) = (stage.world.desk("finance", "worker"), stage.world.desk("legal", "worker"));
    stage.worker.demand(Inbound, &[demand("finance", 1), demand("legal", 1)]);
    let job = stage.submit().await;
    legal.reject("no contract").await;
    let status = stage.ended(&job).await.status;
    assert_eq!(status.state, TaskState::Rejected);
    assert!(status.text().ends_with("was rejected: no contract"), "{}", status.text());
    assert!(finance.open().await.is_empty());

    let job = stage.submit().await;
    finance.approve().await;
    let status = stage.client().get_task(job.clone()).await.unwrap().status;
    assert_eq!(json!(status)["message"]["metadata"]["approvalId"], legal.only().await.id);
    stage.client().cancel_task(job.clone()).await.unwrap();
    assert_eq!(stage.ended(&job).await.status.state, TaskState::Canceled);
    assert!(legal.open().await.is_empty());

    stage.worker.demand(Inbound, &[json!({"approvers": [id("finance")], "expires_in_seconds": 1})]);
    let status = stage.ended(&stage.submit().await).await.status;
    assert!(
        status.state == TaskState::Rejected && status.text().ends_with("has expired"),
        "{}",
        status.text()
    );
    assert!(stage.effects.all().is_empty());
}

#[tokio::test]
async fn policy_decides_again_after_the_wait() {
    let mut stage = Stage::new();
    stage.limits = stage.limits.refusal_grace(Duration::from_millis(600));
    let _life = stage.live_with(pay(&stage.effects)).await;
    let (finance, legal) = (stage.world.desk("finance", "worker"), stage.world.desk("legal", "worker"));
    stage.worker.demand(Inbound, &[demand("finance", 1)]);
    let job = stage.submit().await;
    let mut retitled = demand("finance", 1);
    retitled["title"] = "Another title".into();
    stage.worker.demand(Inbound, &[retitled, demand("legal", 1)]);
    finance.approve().await;
    legal.only().await;
    assert!(finance.open().await.is_empty() && stage.effects.all().is_empty());
    assert_eq!(stage.head(&job).await.state(), TaskState::AuthRequired);
    legal.approve().await;
    assert_eq!(stage.ended(&job).await.output(), "paid");

    stage.worker.demand(Inbound, &[demand("finance", 1)]);
    let job = stage.submit().await;
    stage.worker.policy.set(|input| match input.operation() {
        "SendMessage" => Verdict::denied().with_reason("closed today"),
        _ => Verdict::allow(),
    });
    finance.approve().await;
    let status = stage.ended(&job).await.status;
    assert!(status.state == TaskState::Failed && status.text().contains("closed today"), "{}", status.text());
    assert_eq!(stage.effects.all().len(), 1);
}

#[tokio::test]
async fn a_request_stands_when_policy_drops_its_demand_and_a_repeated_send_makes_no_second() {
    let stage = Stage::new();
    let _life = stage.live_with(pay(&stage.effects)).await;
    stage.worker.demand(Inbound, &[demand("finance", 1)]);
    let client = stage.client().with_idempotency_key("once");
    let job = task(client.send_message(ask("job", json!({}))).await).id;
    assert_eq!(task(client.send_message(ask("job", json!({}))).await).id, job);

    stage.worker.policy.allow_all();
    stage.tell(&job, "wake up").await;
    stage.parked(&job).await;
    assert!(stage.effects.all().is_empty());
    stage.world.desk("finance", "worker").approve().await;
    assert_eq!(stage.ended(&job).await.output(), "paid");
}

#[tokio::test]
async fn a_stream_goes_on_through_the_wait_and_the_capabilitys_time_counts_from_its_start() {
    let stage = Stage::new();
    let _life = stage.live_with(pay(&stage.effects).timeout(Duration::from_millis(500))).await;
    stage.worker.demand(Inbound, &[demand("finance", 1)]);
    let mut events = stage.client().send_streaming_message(ask("job", json!({}))).await.unwrap();
    tokio::time::sleep(Duration::from_millis(700)).await;
    // A change of policy has the stream decided again.
    stage.worker.demand(Inbound, &[demand("finance", 1)]);
    stage.world.desk("finance", "worker").approve().await;
    let mut states = Vec::new();
    while let Some(event) = next(&mut events).await {
        states.extend(event.unwrap().update.state());
    }
    use TaskState::{AuthRequired, Completed, Submitted, Working};
    assert_eq!(states, [Submitted, AuthRequired, Working, Completed]);
}

#[tokio::test]
async fn a_direct_reply_waits_too_and_becomes_the_output() {
    let stage = Stage::new();
    let effects = stage.effects.clone();
    let job = pay(&stage.effects).direct_reply(move |_| {
        effects.note("replied");
        Some(Message::agent("at once"))
    });
    let _life = stage.live_with(job).await;
    stage.worker.demand(Inbound, &[demand("finance", 1)]);
    let job = stage.submit().await;
    assert!(stage.effects.all().is_empty());
    stage.world.desk("finance", "worker").approve().await;
    assert_eq!(stage.ended(&job).await.output(), "at once");
}

#[tokio::test]
async fn a_follow_up_needs_an_approval_of_its_own() {
    for is_durable in [true, false] {
        let stage = Stage::new();
        let live = async || stage.live_with(durable_if(is_durable, asks(&stage.effects))).await;
        let (mut life, finance) = (live().await, || stage.world.desk("finance", "worker"));
        stage.worker.demand(Inbound, &[demand("finance", 1)]);
        let answered = async |text: &str| {
            let job = stage.submit().await;
            finance().approve().await;
            task_in(&stage.client(), &job, TaskState::InputRequired).await;
            let waiting = task(stage.client().send_message(Message::user(text).with_task(job.clone())).await);
            assert_eq!(waiting.status.state, TaskState::AuthRequired);
            assert_eq!(finance().only().await.action, text);
            job
        };
        let job = answered("a million").await;
        finance().reject("too much").await;
        assert_eq!(stage.ended(&job).await.status.state, TaskState::Rejected);

        let job = answered("ten").await;
        if is_durable {
            stage.parked(&job).await;
            life.crash();
            life = live().await;
        }
        stage.worker.demand(Inbound, &[demand("finance", 1), demand("legal", 1)]);
        finance().approve().await;
        let legal = stage.world.desk("legal", "worker");
        assert_eq!(legal.only().await.action, "ten");
        assert!(stage.effects.all().is_empty());
        legal.approve().await;
        assert_eq!(stage.ended(&job).await.output(), "ten");
        assert_eq!(stage.effects.all(), ["ten"]);
        drop(life);
    }
}

#[tokio::test]
async fn a_demand_on_either_reading_of_a_follow_up_holds_it_and_approvers_see_both() {
    let stage = Stage::new();
    let _life = stage.live_with(asks(&stage.effects)).await;
    stage.worker.policy.set(|input| match input.arguments().is_some_and(|it| it == "a million") {
        true => demanding(&[demand("finance", 1)]),
        false => Verdict::allow(),
    });
    let job = task(stage.client().send_message(ask("job", json!({}))).await).id;
    let mut message = Message::user(json!({"amount": 1})).with_task(job);
    message.parts.push(Part::from("a million"));
    assert_eq!(task(stage.client().send_message(message).await).status.state, TaskState::AuthRequired);
    let shown = stage.world.desk("finance", "worker").only().await.action;
    assert_eq!(shown, json!({"parts": [{"data": {"amount": 1}}, {"text": "a million"}]}));
    assert!(stage.effects.all().is_empty());
}

#[tokio::test]
async fn what_cannot_be_put_to_approvers_is_refused() {
    let stage = Stage::new();
    let _life = stage.live_with(pay(&stage.effects)).await;
    stage.worker.demand(Inbound, &[demand("finance", 1)]);
    let error =
        stage.client().send_message(ask("job", json!({"note": "x".repeat(70_000)}))).await.unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && error.message().contains("64 KiB"), "{error}");
    assert!(stage.client().list_tasks(ListTasks::default()).await.unwrap().tasks.is_empty());

    let job = stage.submit().await;
    for _ in 1..8 {
        stage.tell(&job, "more").await;
    }
    let error = stage.client().send_message(Message::user("more").with_task(job)).await.unwrap_err();
    assert!(error.message().contains("over 8 messages that wait"), "{error}");
}

#[tokio::test]
async fn a_task_that_has_started_is_not_held_by_a_later_demand() {
    let stage = Stage::new();
    let _life = stage.live(async |ctx, _| Ok(json!(approval(&ctx).await?))).await;
    let job = stage.submit().await;
    stage.parked(&job).await;
    stage.worker.demand(Inbound, &[demand("legal", 1)]);
    stage.approve().await;
    assert_eq!(stage.ended(&job).await.output(), true);
}
