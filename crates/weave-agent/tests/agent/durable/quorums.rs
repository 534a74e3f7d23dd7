//! Approvals that are not yet enough are stored with their task.

use weave_agent::User;

use super::*;

const APPROVERS: &str = "spiffe://example.org/agent/finance-*";

fn job(effects: &Effects) -> Capability {
    let effects = effects.clone();
    let job = move |ctx: Context, _: NoInput| {
        let effects = effects.clone();
        async move {
            let answer = ctx.approval(Approval::of("pay").approvers(APPROVERS).quorum(2)).await?;
            effects.step(&ctx, "pay").await?;
            Ok(json!(Vec::from_iter(answer.approvers())))
        }
    };
    Capability::new("job", job).durable()
}

#[tokio::test]
async fn an_approval_outlives_a_crash_and_stays_that_of_whoever_then_held_the_svid() {
    let stage = Stage::new();
    let live = async |svid| {
        let builder = stage.worker.builder().svid_holder(id(svid), User::new("corp", "fay").unwrap());
        stage.live_as(builder.capability(job(&stage.effects))).await
    };
    let approve = async |name| {
        let desk = stage.world.member(name).outbound().approvals("worker").unwrap();
        let request = desk.list("").await.unwrap().approvals.remove(0);
        desk.decide(ApprovalDecision::approve(request.id)).await
    };
    let life = live("finance-1").await;
    let job = stage.submit().await;
    stage.parked(&job).await;
    assert_eq!(approve("finance-1").await.unwrap().needed(), 1);
    life.crash();

    let _life = live("finance-2").await;
    for same in ["finance-1", "finance-2"] {
        assert!(matches!(approve(same).await, Err(CallError::Denied { .. })), "{same}");
    }
    assert!(stage.effects.all().is_empty());
    assert!(approve("finance-3").await.unwrap().is_approved());
    assert_eq!(stage.ended(&job).await.output(), json!([id("finance-1"), id("finance-3")]));
    assert_eq!(stage.effects.all(), ["pay"]);
}
