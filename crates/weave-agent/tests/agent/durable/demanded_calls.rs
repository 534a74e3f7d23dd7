//! A task's calls that its own policy lets out only once they are approved.

use weave_agent::Side;
use weave_authz::Direction::Outbound;

use super::*;
use crate::demands::demand;

/// The agent `bank`, which notes what it is asked to pay.
async fn bank(stage: &Stage) -> RunningAgent {
    let (bank, effects) = (stage.world.member("bank"), stage.effects.clone());
    let pay = Capability::new("pay", move |_, amount: u64| {
        effects.note(format!("pay {amount}"));
        async move { Ok(amount) }
    });
    bank.start(bank.builder().capability(pay)).await
}

/// Gives the bank's answer, or the reason for which our own side refused.
async fn pay(ctx: &Context, amount: u64) -> Result<Value> {
    match ctx.call::<_, Value>("bank", "pay", &amount).await {
        Err(CallError::Denied { side: Side::Caller, reason, .. }) => Ok(json!(reason)),
        other => Ok(other?),
    }
}

#[tokio::test]
async fn a_call_is_asked_about_once_and_made_once_whatever_crashes_come_between() {
    let stage = Stage::new();
    let _bank = bank(&stage).await;
    stage.worker.demand(Outbound, &[demand("finance", 2)]);
    let live = async || {
        let job = async |ctx: Context, effects: Effects| {
            let paid = pay(&ctx, 5000).await?;
            effects.slow_step(&ctx).await.map(|()| paid)
        };
        stage.live(job).await
    };
    let life = live().await;
    let job = stage.submit().await;
    let request = stage.world.desk("finance-1", "worker").approve().await;
    assert_eq!(request.action, json!({"callee": id("bank"), "action": "pay", "arguments": 5000}));
    stage.parked(&job).await;
    assert_eq!(stage.head(&job).await.state(), TaskState::AuthRequired);
    life.crash();

    let life = live().await;
    stage.tell(&job, "replay").await;
    stage.parked(&job).await;
    assert!(stage.effects.all().is_empty());
    assert_eq!(stage.world.desk("finance-2", "worker").approve().await.id, request.id);
    stage.effects_reach(2).await;
    life.crash();

    let _life = live().await;
    stage.effects.gate.add_permits(2);
    assert_eq!(stage.ended(&job).await.output(), 5000);
    assert_eq!(stage.effects.all().iter().filter(|effect| *effect == "pay 5000").count(), 1);
}

#[tokio::test]
async fn each_call_has_its_own_request_and_a_rejection_or_expiry_is_its_error() {
    for is_durable in [true, false] {
        let stage = Stage::new();
        let _bank = bank(&stage).await;
        let job = Capability::new("job", async |ctx: Context, _: NoInput| {
            Ok([pay(&ctx, 7).await?, pay(&ctx, 7).await?, pay(&ctx, 7).await?])
        });
        let _life = stage.live_with(if is_durable { job.durable() } else { job }).await;
        let (finance, legal) = (stage.world.desk("finance", "worker"), stage.world.desk("legal", "worker"));
        stage.worker.demand(Outbound, &[demand("finance", 1), demand("legal", 1)]);
        let job = stage.submit().await;
        finance.approve().await;
        legal.approve().await;

        finance.only().await;
        stage.worker.demand(Outbound, &[json!({"approvers": [id("nobody")], "expires_in_seconds": 1})]);
        finance.reject("once is enough").await;
        let output = stage.ended(&job).await.output();
        assert_eq!(output[0], 7);
        assert!(output[1].as_str().unwrap().ends_with("was rejected: once is enough"), "{output}");
        assert!(output[2].as_str().unwrap().ends_with("has expired"), "{output}");
        assert_eq!(stage.effects.all(), ["pay 7"]);
    }
}

#[tokio::test]
async fn policy_decides_the_call_again_and_a_rejection_stands_whatever_it_says() {
    let stage = Stage::new();
    let _bank = bank(&stage).await;
    let _life = stage.live(async |ctx, _| pay(&ctx, 7).await).await;
    let (finance, legal) = (stage.world.desk("finance", "worker"), stage.world.desk("legal", "worker"));
    let waiting = async || {
        stage.worker.demand(Outbound, &[demand("finance", 1)]);
        let job = stage.submit().await;
        stage.parked(&job).await;
        job
    };
    let job = waiting().await;
    stage.worker.policy.set(|input| match input.direction() {
        Outbound => Verdict::denied().with_reason("closed today"),
        _ => Verdict::allow(),
    });
    finance.approve().await;
    assert_eq!(stage.ended(&job).await.output(), "closed today");

    let job = waiting().await;
    stage.worker.policy.allow_all();
    finance.reject("no").await;
    assert!(stage.ended(&job).await.output().as_str().unwrap().ends_with("was rejected: no"));

    let job = waiting().await;
    stage.worker.demand(Outbound, &[demand("finance", 1), demand("legal", 1)]);
    finance.approve().await;
    legal.only().await;
    assert!(stage.effects.all().is_empty());
    legal.approve().await;
    assert_eq!(stage.ended(&job).await.output(), 7);
}

#[tokio::test]
async fn the_wait_uses_up_a_calls_timeout_but_not_its_work_timeout_or_its_budget() {
    let stage = Stage::new();
    let _bank = bank(&stage).await;
    stage.worker.demand(Outbound, &[demand("finance", 1)]);
    let job = async |ctx: Context, _| {
        let (call, limit) = (|| ctx.call::<_, u64>("bank", "pay", &7).budget(60), Duration::from_secs(2));
        let paid = call().work_timeout(limit).await?;
        Ok(json!([
            paid,
            ctx.budget_remaining().await?,
            call().budget(1).timeout(limit).await.unwrap_err().to_string()
        ]))
    };
    let _life = stage.live(job).await;
    let outbound = stage.world.member("alice").outbound();
    let job =
        outbound.call::<_, Value>("worker", "job", &json!({})).budget(100).detach().await.unwrap().task_id;
    let finance = stage.world.desk("finance", "worker");
    finance.only().await;
    tokio::time::sleep(Duration::from_millis(2200)).await;
    finance.approve().await;
    let output = stage.ended(&job).await.output();
    assert_eq!((&output[0], &output[1]), (&json!(7), &json!(40)));
    assert!(output[2].as_str().unwrap().ends_with("has expired"), "{output}");
}

#[tokio::test]
async fn a_tasks_plain_client_waits_too_and_the_agent_cannot_approve_its_own_call() {
    let stage = Stage::new();
    let _bank = bank(&stage).await;
    stage.worker.demand(Outbound, &[demand("", 1)]);
    let job =
        async |ctx: Context, _| Ok(ctx.client("bank")?.send_message(ask("pay", json!(7))).await?.output());
    let _life = stage.live(job).await;
    let job = stage.submit().await;
    let finance = stage.world.desk("finance", "worker");
    let request = finance.only().await;
    for asker in ["worker", "alice"] {
        let refusal =
            stage.world.desk(asker, "worker").0.decide(ApprovalDecision::approve(&request.id)).await;
        assert!(matches!(refusal, Err(CallError::Denied { .. })), "{asker}");
    }
    assert!(stage.effects.all().is_empty());
    finance.approve().await;
    assert_eq!(stage.ended(&job).await.output(), 7);
}

#[tokio::test]
async fn a_call_with_no_task_is_refused() {
    let stage = Stage::new();
    let _bank = bank(&stage).await;
    stage.worker.demand(Outbound, &[demand("finance", 1)]);
    let refusal = stage.worker.outbound().call::<_, u64>("bank", "pay", &7).await.unwrap_err();
    assert!(
        matches!(&refusal, CallError::Denied { side: Side::Caller, reason, .. } if reason.contains("cannot wait")),
        "{refusal}"
    );
    assert!(stage.effects.all().is_empty());
}
