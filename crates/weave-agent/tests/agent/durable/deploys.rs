//! Waiting tasks under new code: held tasks, patches, versions and the check before a deploy.

use super::*;

async fn first(ctx: Context, effects: Effects) -> Result<Value> {
    approval(&ctx).await?;
    effects.step(&ctx, "pay").await.map(Value::from)
}

async fn careless(ctx: Context, effects: Effects) -> Result<Value> {
    effects.step(&ctx, "screen").await?;
    first(ctx, effects).await
}

async fn patched(ctx: Context, effects: Effects) -> Result<Value> {
    if ctx.patched("screening") {
        effects.step(&ctx, "screen").await?;
    }
    first(ctx, effects).await
}

fn job<F>(stage: &Stage, code: impl Fn(Context, Effects) -> F + Send + Sync + 'static) -> Capability
where
    F: Future<Output = Result<Value>> + Send + 'static,
{
    let effects = stage.effects.clone();
    Capability::new("job", move |ctx, _: NoInput| code(ctx, effects.clone())).durable()
}

async fn waiting(stage: &Stage, capability: Capability) -> TaskId {
    let life = stage.live_with(capability).await;
    let task = stage.submit().await;
    stage.parked(&task).await;
    life.crash();
    task
}

#[tokio::test]
async fn a_task_that_does_not_fit_is_held_and_counted_and_goes_on_at_a_replica_that_fits() {
    let stage = Stage::new();
    let task = waiting(&stage, job(&stage, first)).await;
    let new = stage.live(careless).await;
    stage.approve().await;
    assert!(stage.held(&task).await.contains("asks for `step screen #1` without reaching `approval "));
    until(async || new.agent.health().await.held_tasks == Some(1)).await;
    assert_eq!(new.agent.health().await.status, weave_agent::HealthStatus::Healthy);
    let told = async |name| stage.world.member(name).outbound().health("worker").await.unwrap().held_tasks;
    assert_eq!((told("operator").await, told("alice").await), (Some(1), None));
    assert_eq!(stage.client().get_task(task.clone()).await.unwrap().status.state, TaskState::Working);

    // With nothing due, only the search for held tasks can find it.
    new.cable.finds_nothing_due.store(true, SeqCst);
    let old = stage.live(first).await;
    old.cable.finds_nothing_due.store(true, SeqCst);
    assert_eq!(stage.ended(&task).await.output(), "pay");
    assert_eq!(stage.effects.all(), ["pay"]);
    until(async || new.agent.health().await.held_tasks == Some(0)).await;
}

#[tokio::test]
async fn a_removed_capability_a_changed_input_and_a_panic_each_hold_a_task() {
    let changes = [
        (Capability::new("other", |_, _: NoInput| async { Ok(()) }), "no durable capability"),
        (Capability::new("job", |_, _: Vec<u8>| async { Ok(()) }), "input does not fit"),
        (
            Capability::new("job", |_, _: NoInput| async { Ok("old data".parse::<u8>().unwrap()) }),
            "ended without reaching",
        ),
    ];
    for (changed, reason) in changes {
        let stage = Stage::new();
        let task = waiting(&stage, job(&stage, first)).await;
        let _new = stage.live_with(changed.durable()).await;
        stage.approve().await;
        assert!(stage.held(&task).await.contains(reason), "{reason}");
        stage.client().cancel_task(task.clone()).await.unwrap();
        assert!(!stage.head(&task).await.is_held());
    }
}

#[tokio::test]
async fn a_patch_serves_old_and_new_tasks_and_can_be_deleted_afterwards() {
    let stage = Stage::new();
    let old = waiting(&stage, job(&stage, first)).await;
    let new = waiting(&stage, job(&stage, patched)).await;
    let later = waiting(&stage, job(&stage, patched)).await;
    assert_eq!(stage.effects.all(), ["screen", "screen"]);

    let life = stage.live(patched).await;
    for task in [&old, &new] {
        stage.approve().await;
        assert_eq!(stage.ended(task).await.output(), "pay");
    }
    life.crash();
    let _life = stage.live(careless).await;
    stage.approve().await;
    assert_eq!(stage.ended(&later).await.output(), "pay");
    assert_eq!(stage.effects.all(), ["screen", "screen", "pay", "pay", "pay"]);
}

#[tokio::test]
async fn a_question_that_was_asked_under_old_code_gets_its_own_answer() {
    let stage = Stage::new();
    let task =
        waiting(&stage, job(&stage, async |ctx: Context, _| Ok(json!(ctx.ask("name?").await?.text())))).await;
    let _life = stage
        .live(async |ctx: Context, _| {
            if ctx.patched("age") {
                ctx.ask("age?").await?;
            }
            let name = ctx.ask("name?").await?.text();
            Ok(json!([name, ctx.patched("age"), ctx.patched("later")]))
        })
        .await;
    stage.tell(&task, "Ada").await;
    assert_eq!(stage.ended(&task).await.output(), json!(["Ada", false, true]));
}

#[tokio::test]
async fn in_a_rolling_deploy_each_task_runs_only_under_a_version_that_has_it() {
    let stage = Stage::new();
    let release = |name: &'static str| {
        job(&stage, move |ctx: Context, _| async move { approval(&ctx).await.map(|_| json!(name)) })
    };
    let none = waiting(&stage, release("none")).await;
    let [one, stranded] =
        [waiting(&stage, release("1").version("1")).await, waiting(&stage, release("1").version("1")).await];
    let old = stage.live_with(release("1").version("1")).await;
    // Decisions arrive here, since this one has the address.
    let _new = stage.live_with(release("2").version("2")).await;
    for (task, version) in [(&none, "2"), (&one, "1")] {
        stage.approve().await;
        assert_eq!(stage.ended(task).await.output(), version);
    }

    old.crash();
    stage.approve().await;
    assert_eq!(
        stage.held(&stranded).await,
        "the task began under version 1, and the agent's code has version 2"
    );
    let _newer = stage.live_with(release("3").version("3").resumes("1")).await;
    assert_eq!(stage.ended(&stranded).await.output(), "3");
}

#[tokio::test]
async fn a_check_lists_the_tasks_that_would_be_held_and_has_no_effect() {
    let stage = Stage::new();
    let back = stage.world.member("back");
    let _back = back.serve().await;
    let old = waiting(&stage, job(&stage, first)).await;
    let new = waiting(&stage, job(&stage, careless)).await;
    // This one is due, and its step is the next thing to do.
    let life = stage
        .live(async |ctx: Context, effects: Effects| effects.slow_step(&ctx).await.map(Value::from))
        .await;
    let started = stage.submit().await;
    stage.effects_reach(2).await;
    life.crash();
    let heads = async || [stage.head(&old).await, stage.head(&new).await, stage.head(&started).await];
    let (before, effects) = (heads().await, stage.effects.all());

    let misfits = async |capability: Capability| {
        let builder = stage.worker.builder().task_log(stage.store.clone()).capability(capability);
        let report = builder.check_replay().await.unwrap();
        assert_eq!(report.checked, 3);
        let mut tasks = Vec::from_iter(report.misfits.into_iter().map(|misfit| misfit.task));
        tasks.sort();
        tasks
    };
    let noisy = async |ctx: Context, effects: Effects| {
        ctx.progress("hello").await?;
        ctx.client("back")?.send_message(Message::user("hello")).await.unwrap_err();
        effects.slow_step(&ctx).await?;
        careless(ctx, effects).await
    };
    let found = tokio::join!(
        misfits(job(&stage, careless)),
        misfits(job(&stage, first)),
        misfits(job(&stage, noisy))
    );
    assert_eq!(found.0, [old.clone(), started.clone()]);
    assert_eq!(found.1, [new.clone(), started.clone()]);
    assert_eq!(found.2, [old.clone(), new.clone()]);
    assert_eq!((heads().await, stage.effects.all()), (before, effects));
    assert!(back.policy.asked().is_empty());
}
