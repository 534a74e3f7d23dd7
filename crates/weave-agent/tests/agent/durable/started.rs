//! A step that was in flight at a crash, under the same code and under changed code.

use futures::future::{join_all, try_join_all};

use super::*;

/// Notes its name and key, then stays in flight until the test opens the gate.
async fn pay(ctx: &Context, effects: &Effects, name: &str) -> Result<()> {
    ctx.step(name, |key| async move {
        effects.note(format!("{name} {key}"));
        effects.gate.acquire().await.map(drop).map_err(Error::from)
    })
    .await
}

/// Each inner list is a stage whose steps run side by side.
type Plan = &'static [&'static [&'static str]];

async fn follow(stage: &Stage, plan: Plan) -> Life {
    let job = move |ctx: Context, effects: Effects| async move {
        for names in plan {
            try_join_all(names.iter().map(|name| pay(&ctx, &effects, name))).await?;
        }
        Ok(json!("done"))
    };
    stage.live(job).await
}

/// Crashes in the first stage of `before`. Gives the task once it has ended or is held under `after`, and its effects before and since.
async fn upgrade(before: Plan, after: Plan) -> (Head, Vec<String>, Vec<String>) {
    let stage = Stage::new();
    let life = follow(&stage, before).await;
    let job = stage.submit().await;
    stage.effects_reach(before[0].len()).await;
    life.crash();

    let _life = follow(&stage, after).await;
    stage.effects.gate.add_permits(1);
    let is_settled = |head: Head| head.is_held() || head.state().is_terminal();
    until(async || is_settled(stage.head(&job).await)).await;
    let (ended, mut earlier) = (stage.head(&job).await, stage.effects.all());
    let mut later = earlier.split_off(before[0].len());
    earlier.sort();
    later.sort();
    (ended, earlier, later)
}

#[tokio::test]
async fn code_that_no_longer_asks_for_a_started_step_runs_nothing_new() {
    let changes: [(&str, Plan, Plan); 5] = [
        ("renamed", &[&["bank"]], &[&["bank-v2"]]),
        ("removed", &[&["bank"], &["mail"]], &[&["mail"]]),
        ("all removed", &[&["bank"]], &[]),
        ("reordered", &[&["bank"], &["mail"]], &[&["mail"], &["bank"]]),
        ("one of two renamed", &[&["mail", "bank"]], &[&["mail", "bank-v2"]]),
    ];
    join_all(changes.map(async |(change, before, after)| {
        let (ended, earlier, later) = upgrade(before, after).await;
        assert!(later.iter().all(|effect| earlier.contains(effect)), "{change}: {later:?}");
        assert!(ended.obstacle().unwrap().reason.ends_with("without reaching `step bank #1`"), "{change}");
    }))
    .await;
}

#[tokio::test]
async fn started_steps_run_again_under_their_keys_in_any_order_and_new_ones_may_follow() {
    let (ended, earlier, later) = upgrade(&[&["bank", "mail"]], &[&["mail", "bank"], &["wrap"]]).await;
    assert_eq!(ended.state(), TaskState::Completed);
    assert_eq!((&later[..2], later.len()), (&earlier[..], 3));
}

#[tokio::test]
async fn a_step_that_lost_a_race_does_not_hold_up_a_replay() {
    let stage = Stage::new();
    let job = async |ctx: Context, effects: Effects| {
        let loser = async {
            effects.step(&ctx, "first").await?;
            tokio::time::sleep(Duration::from_millis(50)).await;
            pay(&ctx, &effects, "loser").await
        };
        let winner = ctx.step("winner", |_| async {
            while effects.all().len() < 2 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            Ok(())
        });
        tokio::select! { lost = loser => lost?, won = winner => won? }
        ctx.next_message().await?;
        effects.step(&ctx, "last").await.map(Value::from)
    };
    let _life = stage.live(job).await;
    let job = stage.submit().await;
    stage.parked(&job).await;
    stage.tell(&job, "go").await;
    assert_eq!(stage.ended(&job).await.output(), "last");
    assert_eq!(stage.effects.all().len(), 3);
}

#[tokio::test]
async fn a_step_within_a_step_keeps_its_key_across_a_crash() {
    async fn job(ctx: Context, effects: Effects) -> Result<Value> {
        let both = |_| try_join_all(["bank"; 2].map(|name| pay(&ctx, &effects, name)));
        ctx.step("outer", both).await.map(|_| Value::Null)
    }
    let stage = Stage::new();
    let life = stage.live(job).await;
    stage.submit().await;
    stage.effects_reach(2).await;
    life.crash();

    let _life = stage.live(job).await;
    stage.effects_reach(4).await;
    let keys = stage.effects.all();
    assert_eq!(keys[..2], keys[2..]);
    assert_ne!(keys[0], keys[1]);
}

#[tokio::test]
async fn a_call_that_was_sent_and_not_answered_is_not_made_anew_with_other_input() {
    let stage = Stage::new();
    let back = stage.world.member("back");
    let (_back, life) = (back.serve().await, stage.live(relay).await);
    // The caller dies as the callee decides its call, so the answer is never saved.
    let cable = life.cable.clone();
    back.policy.set(move |input| {
        cable.is_cut.fetch_or(input.operation().starts_with("Send"), SeqCst);
        Verdict::allow()
    });
    let job = stage.submit().await;
    until(async || children(&stage).await.len() == 1).await;
    life.crash();

    let _life = stage.live(async |ctx: Context, _| Ok(ctx.call("back", "gated", &0).await?)).await;
    assert!(stage.held(&job).await.contains("without reaching `call "));
    assert_eq!(children(&stage).await, [TaskState::Working]);
}
