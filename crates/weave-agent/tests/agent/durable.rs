//! Durable capabilities across waits, restarts and changes of code.

mod announcements;
mod demanded_calls;
mod demanded_sends;
mod deploys;
mod memory;
mod operators;
mod outages;
mod quorums;
mod started;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use weave_a2a::{Client, ListTasks, Message, SendMessage, Task, TaskId, TaskState, Timestamp, async_trait};
use weave_agent::{
    AgentBuilder, Approval, ApprovalDecision, CallError, Capability, Context, Error, NoInput, Result,
    RunningAgent, operator::Operator,
};
use weave_authz::Verdict;
use weave_tasks::{
    Limits, MemoryStore, StoreError, TaskLog,
    log::{Claim, Head, Listing, Only, Query, Write, Written},
};

use crate::world::{Member, World, ask, id, next, task, until};

/// One process's way to a shared store. Cutting it is a crash, or a stall if it is mended later.
pub(crate) struct Cable {
    store: Arc<MemoryStore>,
    pub(crate) is_cut: AtomicBool,
    finds_nothing_due: AtomicBool,
}

impl Cable {
    pub(crate) fn to(store: &Arc<MemoryStore>) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), is_cut: false.into(), finds_nothing_due: false.into() })
    }

    fn store(&self) -> Result<&MemoryStore, StoreError> {
        if self.is_cut.load(SeqCst) { Err(StoreError::Unavailable("cut".into())) } else { Ok(&self.store) }
    }
}

#[async_trait]
impl TaskLog for Cable {
    async fn write(&self, write: Write) -> Result<Written, StoreError> {
        self.store()?.write(write).await
    }

    async fn head(&self, owner: &str, task: &TaskId) -> Result<Option<Head>, StoreError> {
        self.store()?.head(owner, task).await
    }

    async fn read(
        &self,
        owner: &str,
        task: &TaskId,
        skip: u64,
        limit: usize,
    ) -> Result<Option<Vec<Bytes>>, StoreError> {
        self.store()?.read(owner, task, skip, limit).await
    }

    async fn claim(&self, owner: &str, key: &str) -> Result<Option<Claim>, StoreError> {
        self.store()?.claim(owner, key).await
    }

    async fn list(&self, owner: &str, query: &Query) -> Result<Listing, StoreError> {
        self.store()?.list(owner, query).await
    }

    async fn renew(&self, runner: &str, lease: Duration) -> Result<(), StoreError> {
        self.store()?.renew(runner, lease).await
    }

    async fn due(&self, limit: usize) -> Result<Vec<Head>, StoreError> {
        self.store()?.due(if self.finds_nothing_due.load(SeqCst) { 0 } else { limit }).await
    }

    async fn awaiting_approval(&self, from: &TaskId, limit: usize) -> Result<Vec<Head>, StoreError> {
        self.store()?.awaiting_approval(from, limit).await
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.store()?.prune(before, limit).await
    }

    async fn scan_tasks(
        &self,
        only: Only,
        from: Option<&TaskId>,
        limit: usize,
    ) -> Result<Vec<Head>, StoreError> {
        self.store()?.scan_tasks(only, from, limit).await
    }

    async fn erase(&self, head: &Head) -> Result<Written, StoreError> {
        self.store()?.erase(head).await
    }

    fn is_persistent(&self) -> bool {
        true
    }
}

/// The agent `worker` over its lives, with what its handlers did.
struct Stage {
    world: World,
    worker: Member,
    store: Arc<MemoryStore>,
    limits: Limits,
    effects: Effects,
}

#[derive(Clone)]
struct Effects {
    done: Arc<Mutex<Vec<String>>>,
    gate: Arc<Semaphore>,
}

struct Life {
    agent: RunningAgent,
    cable: Arc<Cable>,
}

impl Effects {
    fn note(&self, effect: impl Into<String>) {
        self.done.lock().push(effect.into());
    }

    fn all(&self) -> Vec<String> {
        self.done.lock().clone()
    }

    async fn step(&self, ctx: &Context, name: &str) -> Result<String> {
        ctx.step(name, |_| async {
            self.note(name);
            Ok(name.to_owned())
        })
        .await
    }

    /// A step that notes its key, then stays in flight until the test opens the gate.
    async fn slow_step(&self, ctx: &Context) -> Result<()> {
        ctx.step("slow", |key| async move {
            self.note(key);
            self.gate.acquire().await.map(drop).map_err(Error::from)
        })
        .await
    }
}

impl Stage {
    fn new() -> Self {
        let world = World::new();
        let effects = Effects { done: Arc::default(), gate: Arc::new(Semaphore::new(0)) };
        let limits = Limits::default().lease(Duration::from_secs(1));
        Self { worker: world.member("worker"), world, store: Arc::default(), limits, effects }
    }

    async fn live<F: Future<Output = Result<Value>> + Send + 'static>(
        &self,
        job: impl Fn(Context, Effects) -> F + Send + Sync + 'static,
    ) -> Life {
        let effects = self.effects.clone();
        self.live_with(Capability::new("job", move |ctx, _: NoInput| job(ctx, effects.clone())).durable())
            .await
    }

    async fn live_with(&self, capability: Capability) -> Life {
        self.live_as(self.worker.builder().capability(capability)).await
    }

    async fn live_as(&self, builder: AgentBuilder) -> Life {
        let cable = Cable::to(&self.store);
        let builder = builder.task_log(cable.clone()).task_limits(self.limits.clone());
        let builder = builder.operators(["spiffe://example.org/agent/operator*".parse().unwrap()]);
        Life { agent: self.worker.start(builder).await, cable }
    }

    fn client(&self) -> Client {
        self.world.member("alice").outbound().client("worker").unwrap()
    }

    async fn submit(&self) -> TaskId {
        task(self.client().send_message(ask("job", json!({})).returning_immediately()).await).id
    }

    async fn tell(&self, task: &TaskId, text: &str) {
        let send = SendMessage::from(Message::user(text).with_task(task.clone()));
        self.client().send_message(send.returning_immediately()).await.unwrap();
    }

    async fn head(&self, task: &TaskId) -> Head {
        self.store.head(id("alice").as_str(), task).await.unwrap().unwrap()
    }

    async fn parked(&self, task: &TaskId) {
        until(async || self.head(task).await.runner().is_none()).await;
        assert!(!self.head(task).await.state().is_terminal());
    }

    async fn ended(&self, task: &TaskId) -> Task {
        until(async || self.head(task).await.ended_at().is_some()).await;
        self.client().get_task(task.clone()).await.unwrap()
    }

    /// Gives the reason.
    async fn held(&self, task: &TaskId) -> String {
        until(async || self.head(task).await.is_held()).await;
        self.head(task).await.obstacle().unwrap().reason.to_string()
    }

    fn operator(&self) -> Operator {
        self.world.member("operator").outbound().operator("worker").unwrap()
    }

    async fn approve(&self) {
        self.approve_at("worker").await;
    }

    async fn approve_at(&self, agent: &str) {
        let approvals = self.world.member("finance").outbound().approvals(agent).unwrap();
        until(async || !approvals.list("").await.unwrap().approvals.is_empty()).await;
        let request = approvals.list("").await.unwrap().approvals.remove(0);
        approvals.decide(ApprovalDecision::approve(request.id)).await.unwrap();
    }

    async fn effects_reach(&self, count: usize) {
        until(async || self.effects.all().len() >= count).await;
    }
}

impl Life {
    fn crash(self) {
        self.cable.is_cut.store(true, SeqCst);
    }
}

async fn approval(ctx: &Context) -> Result<bool> {
    Ok(ctx.approval(Approval::of(&"refund").approvers(id("finance").as_str())).await?.is_approved())
}

async fn three_steps(ctx: Context, effects: Effects) -> Result<Value> {
    let first = effects.step(&ctx, "first").await?;
    ctx.chunk("a", false).await?;
    effects.slow_step(&ctx).await?;
    ctx.chunk(first + &effects.step(&ctx, "last").await?, true).await?;
    Ok(Value::Null)
}

#[tokio::test]
async fn after_a_crash_only_the_step_in_flight_runs_again_and_with_the_same_key() {
    let stage = Stage::new();
    let life = stage.live(three_steps).await;
    let job = stage.submit().await;
    stage.effects_reach(2).await;
    life.crash();

    let _life = stage.live(three_steps).await;
    stage.effects.gate.add_permits(1);
    assert_eq!(stage.ended(&job).await.output(), "afirstlast");
    let key = stage.effects.all()[1].clone();
    assert_eq!(stage.effects.all(), ["first", &key, &key, "last"]);
}

#[tokio::test]
async fn a_stalled_runner_that_comes_back_writes_nothing_and_goes_no_further() {
    let stage = Stage::new();
    let stalled = stage.live(three_steps).await;
    let job = stage.submit().await;
    stage.effects_reach(2).await;
    stalled.cable.is_cut.store(true, SeqCst);
    let _successor = stage.live(three_steps).await;
    stage.effects_reach(3).await;

    stalled.cable.is_cut.store(false, SeqCst);
    stage.effects.gate.add_permits(2);
    assert_eq!(stage.ended(&job).await.output(), "afirstlast");
    stalled.agent.stop().await;
    assert_eq!(stage.effects.all().iter().filter(|effect| *effect == "last").count(), 1);
}

#[tokio::test]
async fn a_drain_hands_over_between_steps_and_repeats_none() {
    let job = async |ctx: Context, effects: Effects| {
        for _ in 0..40 {
            ctx.step("tick", |key| async {
                effects.note(key);
                tokio::time::sleep(Duration::from_millis(50)).await;
                Ok(())
            })
            .await?;
        }
        Ok(json!("done"))
    };
    let stage = Stage::new();
    let life = stage.live(job).await;
    let task = stage.submit().await;
    life.agent.stop().await;
    assert_eq!(
        (stage.head(&task).await.state(), stage.head(&task).await.runner()),
        (TaskState::Working, None)
    );

    let _life = stage.live(job).await;
    assert_eq!(stage.ended(&task).await.output(), "done");
    let keys = stage.effects.all();
    assert_eq!((keys.len(), keys.iter().collect::<std::collections::HashSet<_>>().len()), (40, 40));
}

#[tokio::test]
async fn work_that_is_not_durable_fails_with_the_reason() {
    let stage = Stage::new();
    let endless = || Capability::new("job", |_, _: NoInput| std::future::pending::<Result<()>>());
    let life = stage.live_with(endless()).await;
    let job = stage.submit().await;
    life.crash();

    let _life = stage.live_with(endless()).await;
    assert!(stage.ended(&job).await.status.text().contains("not durable"));
}

#[tokio::test]
async fn a_wait_holds_no_future_and_no_lease_and_each_message_is_handled_once_in_order() {
    let (stage, held) = (Stage::new(), Arc::new(()));
    let witness = Arc::downgrade(&held);
    let _life = stage
        .live(move |ctx, effects| {
            let held = witness.upgrade();
            async move {
                let _held = held;
                effects.step(&ctx, &ctx.ask("first?").await?.text()).await?;
                loop {
                    let text = effects.step(&ctx, &ctx.next_message().await?.text()).await?;
                    ctx.progress(text.as_str()).await?;
                    if text == "end" {
                        return Ok(Value::Null);
                    }
                }
            }
        })
        .await;
    let job = stage.submit().await;
    for burst in [&["1"][..], &["2", "3", "4"], &["end"]] {
        stage.parked(&job).await;
        assert_eq!(Arc::strong_count(&held), 1);
        for text in burst {
            stage.tell(&job, text).await;
        }
    }
    let history = stage.ended(&job).await.history;
    assert_eq!(stage.effects.all(), ["1", "2", "3", "4", "end"]);
    let said: Vec<_> =
        history.iter().filter(|message| message.role == weave_a2a::Role::Agent).map(Message::text).collect();
    assert_eq!(said, ["first?", "2", "3", "4", "end"]);
}

#[tokio::test]
async fn parallel_steps_races_and_caught_errors_replay_as_they_happened() {
    let stage = Stage::new();
    let _life = stage
        .live(async |ctx: Context, effects: Effects| {
            let slow = async {
                effects.slow_step(&ctx).await?;
                effects.step(&ctx, "after slow").await
            };
            let quick = async {
                let quick = effects.step(&ctx, "quick").await;
                effects.gate.add_permits(1);
                quick
            };
            let (slow, quick) = tokio::try_join!(slow, quick)?;
            let caught = ctx
                .step("flaky", |_| async {
                    effects.step(&ctx, "nested").await.and(Err::<(), _>(Error::failed("no")))
                })
                .await;
            let winner = tokio::select! {
                _ = ctx.sleep(Duration::from_millis(300)) => "timer",
                _ = ctx.next_message() => "message",
            };
            let rest = (ctx.ask("second?").await?.text(), ctx.ask("third?").await?.text());
            Ok(json!([slow, quick, caught.unwrap_err().to_string(), winner, rest]))
        })
        .await;
    let job = stage.submit().await;
    for text in ["2", "3"] {
        stage.parked(&job).await;
        stage.tell(&job, text).await;
    }
    let ended = stage.ended(&job).await;
    assert_eq!(
        ended.output(),
        json!(["after slow", "quick", "no", "timer", ["2", "3"]]),
        "{}",
        ended.status.text()
    );
    assert_eq!(stage.effects.all().len(), 4);
}

#[tokio::test]
async fn changed_code_holds_its_task_with_the_reason_before_any_new_effect() {
    for (change, reason) in [
        ("renamed", "it asks for `step other #1` without reaching `step plan #1`"),
        ("retyped", "the recorded result of `step plan #1` is of another type"),
        ("removed", "it ended without reaching `step plan #1`"),
    ] {
        let stage = Stage::new();
        let original = async |ctx: Context, effects: Effects| {
            Ok(json!([effects.step(&ctx, "plan").await?, ctx.next_message().await?.text()]))
        };
        let life = stage.live(original).await;
        let job = stage.submit().await;
        stage.parked(&job).await;
        life.crash();

        let changed = move |ctx: Context, effects: Effects| async move {
            match change {
                "renamed" => effects.step(&ctx, "other").await.map(Value::from),
                "retyped" => ctx.step("plan", |_| async { Ok(7) }).await.map(Value::from),
                _ => Ok(Value::Null),
            }
        };
        let _life = stage.live(changed).await;
        stage.tell(&job, "go").await;
        assert_eq!(
            stage.held(&job).await,
            format!("the task's journal does not fit the agent's code: {reason}")
        );
        assert_eq!(stage.head(&job).await.state(), TaskState::Working);
        assert_eq!(stage.effects.all(), ["plan"]);
    }
}

#[tokio::test]
async fn policy_is_asked_again_on_waking_and_an_outage_of_it_only_delays() {
    // The short sleep ends in memory; the long one parks.
    for (millis, is_denied) in [(600, true), (1500, true), (1500, false)] {
        let mut stage = Stage::new();
        stage.limits = stage.limits.refusal_grace(Duration::from_secs(1));
        let job = move |ctx: Context, effects: Effects| async move {
            ctx.sleep(Duration::from_millis(millis)).await.ok();
            effects.step(&ctx, "woke").await.map(Value::from)
        };
        let _life = stage.live(job).await;
        let asked = Mutex::new(0);
        stage.worker.policy.set(move |input| {
            *asked.lock() += u32::from(input.operation() == "SendMessage");
            match (input.operation(), *asked.lock()) {
                ("SendMessage", 2..) if is_denied => Verdict::denied().with_reason("closed today"),
                ("SendMessage", 2) => Verdict::unavailable("down"),
                _ => Verdict::allow(),
            }
        });
        let job = stage.submit().await;

        let ended = stage.ended(&job).await;
        assert_eq!(ended.status.text().starts_with("the task may not go on: closed today"), is_denied);
        assert_eq!(stage.effects.all().is_empty(), is_denied);
    }
}

async fn relay(ctx: Context, _: Effects) -> Result<Value> {
    Ok(ctx.call("back", "gated", &2).await?)
}

async fn children(stage: &Stage) -> Vec<TaskState> {
    let tasks =
        stage.worker.outbound().client("back").unwrap().list_tasks(ListTasks::default()).await.unwrap().tasks;
    tasks.iter().map(|task| task.status.state).collect()
}

#[tokio::test]
async fn after_a_crash_a_call_attaches_to_the_same_child_under_the_same_action() {
    let stage = Stage::new();
    let back = stage.world.member("back");
    let (_back, life) = (back.serve().await, stage.live(relay).await);
    let job = stage.submit().await;
    until(async || children(&stage).await.len() == 1).await;
    life.crash();

    stage
        .worker
        .policy
        .set(|input| if input.action() == "GetTask" { Verdict::denied() } else { Verdict::allow() });
    let _life = stage.live(relay).await;
    back.gate.add_permits(2);
    assert_eq!(stage.ended(&job).await.output(), "1,2,");
    assert_eq!(children(&stage).await, [TaskState::Completed]);
}

#[tokio::test]
async fn a_cancel_a_deadline_and_a_timeout_each_reach_the_child() {
    for (cause, is_durable) in
        ["cancel", "deadline", "timeout"].into_iter().flat_map(|cause| [(cause, true), (cause, false)])
    {
        let stage = Stage::new();
        let limit = move |name| Duration::from_millis(if cause == name { 1000 } else { 60_000 });
        let job = Capability::new("job", move |ctx: Context, _: NoInput| async move {
            Ok(matches!(
                ctx.call::<_, Value>("back", "gated", &1).timeout(limit("timeout")).await,
                Err(CallError::TimedOut(_))
            ))
        });
        let job = if is_durable { job.durable() } else { job };
        let _agents =
            (stage.world.member("back").serve().await, stage.live_with(job.timeout(limit("deadline"))).await);
        let job = stage.submit().await;
        until(async || children(&stage).await.len() == 1).await;
        if cause == "cancel" {
            stage.client().cancel_task(job.clone()).await.unwrap();
        }

        let ended = stage.ended(&job).await;
        assert_eq!(ended.output() == true, cause == "timeout", "{cause}");
        until(async || children(&stage).await == [TaskState::Canceled]).await;
    }
}

#[tokio::test]
async fn a_deadline_a_cancel_and_the_input_timeout_each_end_a_parked_task() {
    for (cause, text) in [
        ("deadline", "the task did not end by its deadline"),
        ("input", "the task waited too long for a message"),
        ("cancel", ""),
    ] {
        let mut stage = Stage::new();
        let limit = |name| Duration::from_secs(if cause == name { 2 } else { 600 });
        stage.limits = stage.limits.input_timeout(limit("input"));
        let job =
            Capability::new(
                "job",
                |ctx: Context, _: NoInput| async move { ctx.ask("well?").await.map(drop) },
            );
        let _life = stage.live_with(job.durable().timeout(limit("deadline"))).await;
        let job = stage.submit().await;
        let mut events = stage.client().subscribe(job.clone()).await.unwrap();
        if cause == "cancel" {
            stage.parked(&job).await;
            stage.client().cancel_task(job.clone()).await.unwrap();
        }
        while next(&mut events).await.transpose().unwrap().is_some() {}
        assert_eq!(stage.ended(&job).await.status.text(), text);
    }
}

#[tokio::test]
async fn an_ended_task_is_forgotten_after_its_retention_and_a_waiting_one_is_not() {
    let mut stage = Stage::new();
    stage.limits = stage.limits.retention(Some(Duration::from_millis(100)));
    let _life = stage.live(async |ctx: Context, _| Ok(json!(ctx.next_message().await?.text()))).await;
    let (waiting, ending) = (stage.submit().await, stage.submit().await);
    stage.tell(&ending, "bye").await;

    until(async || stage.client().get_task(ending.clone()).await.is_err()).await;
    assert_eq!(stage.head(&waiting).await.state(), TaskState::Working);
}

#[tokio::test]
async fn a_call_waits_for_a_callee_that_is_starting_and_policy_is_asked_again_after_it() {
    let mut stage = Stage::new();
    stage.limits = stage.limits.refusal_grace(Duration::from_millis(200));
    let _life = stage.live(relay).await;
    let job = stage.submit().await;
    let tries =
        || stage.worker.policy.asked().iter().filter(|input| input["direction"] == "outbound").count();
    until(async || tries() >= 3).await;
    // Policy is asked again only after a call of over a second.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let back = stage.world.member("back");
    let _back = back.serve().await;
    until(async || children(&stage).await.len() == 1).await;

    stage
        .worker
        .policy
        .set(|input| if input.operation() == "SendMessage" { Verdict::denied() } else { Verdict::allow() });
    back.gate.add_permits(2);
    assert!(stage.ended(&job).await.status.text().starts_with("the task may not go on"));
}
