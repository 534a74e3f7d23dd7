//! Steps that are tried again, refusals that pass, and what a task's end says of its calls.

use weave_agent::{
    RetryPolicy,
    operator::{ProblemKind, StepState},
};

use super::*;

/// Notes its key, and fails until it has been tried `failures` times.
async fn flaky(
    ctx: &Context,
    effects: &Effects,
    policy: RetryPolicy,
    failures: usize,
    error: fn() -> Error,
) -> Result<Value> {
    ctx.step_with_retry("pay", policy, |key| async move {
        effects.note(key);
        if effects.all().len() > failures { Ok(json!("paid")) } else { Err(error()) }
    })
    .await
}

fn attempts(stage: &Stage) -> usize {
    let keys = stage.effects.all();
    assert!(keys.iter().all(|key| *key == keys[0]), "{keys:?}");
    keys.len()
}

#[tokio::test]
async fn a_step_is_tried_again_with_one_key_until_it_works_or_its_error_is_final_or_its_attempts_are_spent() {
    let cases: [(_, fn() -> Error, _, _); 4] = [
        (2, || Error::internal("503"), 3, TaskState::Completed),
        (9, || Error::failed("503"), 4, TaskState::Failed),
        (9, || Error::failed("no such account").permanent(), 1, TaskState::Failed),
        (9, || Error::rejected("no"), 1, TaskState::Rejected),
    ];
    for ((failures, error, expected, state), is_durable) in
        cases.into_iter().flat_map(|case| [(case, true), (case, false)])
    {
        let stage = Stage::new();
        let (effects, policy) = (
            stage.effects.clone(),
            RetryPolicy::default().max_attempts(4).first_pause(Duration::from_millis(5)),
        );
        let job = Capability::new("job", move |ctx: Context, _: NoInput| {
            let effects = effects.clone();
            async move { flaky(&ctx, &effects, policy, failures, error).await }
        });
        let _life = stage.live_with(if is_durable { job.durable() } else { job }).await;
        let task = stage.submit().await;
        assert_eq!((stage.ended(&task).await.status.state, attempts(&stage)), (state, expected));
    }
}

#[tokio::test]
async fn a_pause_holds_no_lease_and_it_and_the_count_of_attempts_outlive_a_crash() {
    let stage = Stage::new();
    let policy = RetryPolicy::default().max_attempts(2).first_pause(Duration::from_secs(3));
    let job = move |ctx: Context, effects: Effects| async move {
        flaky(&ctx, &effects, policy, 9, || Error::failed("the bank is away")).await
    };
    let life = stage.live(job).await;
    let task = stage.submit().await;
    stage.parked(&task).await;
    let details = stage.operator().inspect(task.clone()).await.unwrap();
    assert_eq!(
        (details.task.waits_for.as_deref(), details.task.problem.unwrap().kind),
        (Some("retry"), ProblemKind::Stuck)
    );
    assert_eq!((details.steps[0].state, details.steps[0].failed_attempts), (StepState::Retrying, 1));
    life.crash();

    let _life = stage.live(job).await;
    let status = stage.ended(&task).await.status;
    assert_eq!((status.text().as_str(), attempts(&stage)), ("the bank is away", 2));
    assert!(status.timestamp >= details.steps[0].next_attempt);
}

#[tokio::test]
async fn a_step_that_was_in_flight_keeps_its_key_when_it_gains_a_retry_policy() {
    let stage = Stage::new();
    let plain = async |ctx: Context, effects: Effects| {
        ctx.step("pay", |key| {
            effects.note(key);
            std::future::pending::<Result<Value>>()
        })
        .await
    };
    let life = stage.live(plain).await;
    let task = stage.submit().await;
    stage.effects_reach(1).await;
    life.crash();
    let policy = RetryPolicy::default().first_pause(Duration::from_millis(5));
    let _life = stage
        .live(move |ctx: Context, effects: Effects| async move {
            flaky(&ctx, &effects, policy, 2, || Error::failed("503")).await
        })
        .await;
    assert_eq!((stage.ended(&task).await.output(), attempts(&stage)), (json!("paid"), 3));
}

#[tokio::test]
async fn a_refusal_that_passes_runs_nothing_shows_nothing_and_ends_nothing() {
    for is_durable in [true, false] {
        let stage = Stage::new();
        let effects = stage.effects.clone();
        let job = Capability::new("job", move |ctx: Context, _: NoInput| {
            let effects = effects.clone();
            async move {
                approval(&ctx).await?;
                effects.step(&ctx, "pay").await
            }
        });
        let _life = stage.live_with(if is_durable { job.durable() } else { job }).await;
        let task = stage.submit().await;
        stage.worker.policy.set(|input| {
            if input.operation() == "SendMessage" {
                Verdict::denied().with_reason("no order for Ada")
            } else {
                Verdict::allow()
            }
        });
        stage.approve().await;
        let approved = stage.head(&task).await.length();
        let checks =
            || stage.worker.policy.asked().iter().filter(|input| input["operation"] == "SendMessage").count();
        until(async || checks() >= 4).await;
        let head = stage.head(&task).await;
        assert_eq!(
            (head.state(), head.length(), stage.effects.all().len()),
            (TaskState::Working, approved, 0)
        );
        assert_eq!(head.stuck().is_some_and(|(reason, _)| !reason.contains("Ada")), is_durable);

        stage.worker.policy.allow_all();
        assert_eq!(stage.ended(&task).await.output(), "pay");
    }
}

#[tokio::test]
async fn a_callee_that_refuses_a_waiting_call_for_a_moment_does_not_end_it_and_one_that_goes_on_refusing_does()
 {
    for lasts in [false, true] {
        let mut stage = Stage::new();
        if lasts {
            stage.limits = stage.limits.refusal_grace(Duration::from_millis(1500));
        }
        let back = stage.world.member("back");
        let gated = Capability::new("gated", |ctx: Context, _: u8| async move { approval(&ctx).await });
        let _agents = (back.start(back.builder().capability(gated)).await, stage.live(relay).await);
        let task = stage.submit().await;
        let status = async || stage.client().get_task(task.clone()).await.unwrap().status;
        until(async || weave_tasks::awaits_person(&status().await)).await;
        back.policy.deny_all();
        if lasts {
            let status = async || stage.client().get_task(task.clone()).await.unwrap().status;
            until(async || status().await.state == TaskState::Failed).await;
            assert!(status().await.text().contains("denied"), "{}", status().await.text());
            continue;
        }
        until(async || {
            back.policy.asked().iter().filter(|input| input["operation"] == "GetTask").count() >= 2
        })
        .await;
        back.policy.allow_all();
        stage.approve_at("back").await;
        assert_eq!(stage.ended(&task).await.output(), true);
    }
}

#[tokio::test]
async fn an_end_that_cancels_a_call_says_so_and_leaves_the_answer_as_it_is() {
    for output in [Some(json!("sent to finance")), Some(Value::Null), None] {
        let stage = Stage::new();
        let given = output.clone();
        let job = move |ctx: Context, _| {
            let output = given.clone();
            async move {
                tokio::spawn(ctx.call::<_, Value>("back", "gated", &1).into_future());
                ctx.next_message().await.map(|_| output.unwrap_or_default())
            }
        };
        let _agents = (stage.world.member("back").serve().await, stage.live(job).await);
        let task = stage.submit().await;
        until(async || children(&stage).await.len() == 1).await;
        match output {
            Some(_) => stage.tell(&task, "go").await,
            None => drop(stage.client().cancel_task(task.clone()).await.unwrap()),
        }
        let ended = stage.ended(&task).await;
        assert_eq!(ended.status.text(), "1 open call to another agent is canceled with this task");
        assert_eq!(
            json!(ended.status)["message"]["metadata"][weave_a2a::WEAVE_EXTENSION]["canceledCalls"],
            1
        );
        assert_eq!(ended.output(), output.unwrap_or_default());
        assert_eq!(children(&stage).await, [TaskState::Canceled]);
    }
}

#[tokio::test]
async fn a_cancel_between_two_attempts_stops_them_and_says_that_the_step_may_have_had_its_effect() {
    let stage = Stage::new();
    let policy = RetryPolicy::default().first_pause(Duration::from_secs(600));
    let job = move |ctx: Context, effects: Effects| async move {
        flaky(&ctx, &effects, policy, 1, || Error::failed("503")).await
    };
    let _life = stage.live(job).await;
    let task = stage.submit().await;
    stage.parked(&task).await;
    let status = stage.client().cancel_task(task.clone()).await.unwrap().status;
    assert_eq!(status.text(), "a step had started, and may have had its effect");
    assert!(stage.operator().inspect(task.clone()).await.unwrap().task.ended_in_step);
    assert_eq!((stage.head(&task).await.wake_at(), attempts(&stage)), (None, 1));
}
