use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::future::join_all;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use weave_a2a::{Client, ContextId, Message, Task, TaskState, async_trait};
use weave_agent::{Capability, Context, Error, NoInput, Result, RunningAgent, Scope};
use weave_tasks::{MemoryRecords, Records, StoreError, log::Written, records::Record};

use crate::world::{World, ask, task, until};

const SCOPES: [Scope; 4] = [Scope::Task, Scope::Context, Scope::Caller, Scope::Agent];

/// Records that let other writers in between a read and a write, and fail on request.
#[derive(Default)]
struct Store {
    records: MemoryRecords,
    /// The keys of the values that were written.
    saved: Mutex<Vec<String>>,
    failed_reads: AtomicUsize,
    failed_writes: AtomicUsize,
    lost_answers: AtomicUsize,
}

fn fail_if_due(remaining: &AtomicUsize) -> Result<(), StoreError> {
    match remaining.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)) {
        Ok(_) => Err(StoreError::Unavailable("connection lost".into())),
        Err(_) => Ok(()),
    }
}

#[async_trait]
impl Records for Store {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        fail_if_due(&self.failed_reads)?;
        self.records.get(key).await
    }

    async fn swap(&self, key: &str, old: Option<Bytes>, new: Option<Record>) -> Result<Written, StoreError> {
        assert!(key.starts_with("memory/") && key.len() <= 1024 && !key.contains('\0'));
        tokio::task::yield_now().await;
        fail_if_due(&self.failed_writes)?;
        let written = self.records.swap(key, old, new).await?;
        if written == Written::Saved {
            let is_value = !key.starts_with("memory/due/") && !key.starts_with("memory/receipt/");
            self.saved.lock().extend(is_value.then(|| key.to_owned()));
            fail_if_due(&self.lost_answers)?;
        }
        Ok(written)
    }

    async fn scan(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        self.records.scan(prefix, after, limit).await
    }
}

struct Scene {
    world: World,
    store: Arc<Store>,
    alice: Client,
    _agent: RunningAgent,
}

impl Scene {
    async fn of(capability: Capability) -> Self {
        let (world, store) = (World::new(), Arc::new(Store::default()));
        let worker = world.member("worker");
        let agent = worker.start(worker.builder().records(store.clone()).capability(capability)).await;
        let alice = world.member("alice").outbound().client("worker").unwrap();
        Self { world, store, alice, _agent: agent }
    }

    /// One durable capability that takes no input.
    async fn running<F>(handler: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value>> + Send + 'static,
    {
        Self::of(Capability::new("run", move |ctx, _: NoInput| handler(ctx)).durable()).await
    }

    async fn run(&self) -> Task {
        task(self.alice.send_message(ask("run", json!({}))).await)
    }

    async fn answer(&self, waiting: &Task) -> Task {
        task(self.alice.send_message(Message::user("go on").with_task(waiting.id.clone())).await)
    }

    /// Counts a visit under `key` in each scope, and gives the counts.
    async fn visit(&self, caller: &str, context: &str, key: &str) -> Task {
        let message = Message::user(json!({"key": key})).with_skill("visit");
        let context: ContextId = serde_json::from_value(json!(context)).unwrap();
        let client = self.world.member(caller).outbound().client("worker").unwrap();
        task(client.send_message(message.with_context(context)).await)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Visit {
    key: String,
}

fn visits() -> Capability {
    Capability::new("visit", |ctx: Context, Visit { key }| async move {
        let mut counts = Vec::new();
        for scope in SCOPES {
            counts.push(ctx.memory(scope).update(&key, |count: &mut u32| *count += 1).await?);
        }
        Ok(counts)
    })
}

async fn count(ctx: &Context) -> Result<u32> {
    ctx.memory(Scope::Agent).update("count", |count: &mut u32| *count += 1).await
}

#[tokio::test]
async fn a_relays_memory_is_kept_apart_for_each_origin() {
    let scene = Scene::of(visits()).await;
    let visit = Capability::new("visit", |ctx: Context, _: NoInput| async move {
        let message = Message::user(json!({"key": "k"})).with_skill("visit").with_context("one".into());
        Ok(ctx.client("worker")?.send_message(message).await?.output())
    });
    let relay = scene.world.member("relay");
    let _relay = relay.start(relay.builder().capability(visit)).await;
    for (origin, counts) in [("alice", [1, 1, 1, 1]), ("bob", [1, 1, 1, 2]), ("alice", [1, 2, 2, 3])] {
        let origin = scene.world.member(origin).outbound();
        assert_eq!(origin.call::<_, [u32; 4]>("relay", "visit", &json!({})).await.unwrap(), counts);
    }
}

#[tokio::test]
async fn only_agent_memory_is_shared_between_callers() {
    let scene = Scene::of(visits()).await;
    assert_eq!(scene.visit("alice", "one", "k").await.output(), json!([1, 1, 1, 1]));
    assert_eq!(scene.visit("alice", "one", "k").await.output(), json!([1, 2, 2, 2]));
    assert_eq!(scene.visit("alice", "two", "k").await.output(), json!([1, 1, 3, 3]));
    assert_eq!(scene.visit("bob", "one", "k").await.output(), json!([1, 1, 1, 4]));
}

#[tokio::test]
async fn separators_in_a_context_id_or_key_reach_no_other_memory() {
    let scene = Scene::of(visits()).await;
    for (context, key) in [("a", "b/c"), ("a/b", "c"), ("a/b/c", "../c"), ("a\",\"b", "c")] {
        assert_eq!(scene.visit("alice", context, key).await.output()[1], 1);
    }
}

#[tokio::test]
async fn the_longest_key_fits_beside_a_long_identity_and_a_bad_one_is_refused() {
    let scene = Scene::of(visits()).await;
    let longest = scene.visit(&"a".repeat(2000), "one", &"k".repeat(512)).await;
    assert_eq!(longest.output(), json!([1, 1, 1, 1]));
    for key in ["", "a\0b", &"k".repeat(513)] {
        let refused = scene.visit("alice", "one", key).await;
        assert_eq!(refused.status.text(), "a memory key must have 1 to 512 bytes and no NUL");
    }
}

#[tokio::test]
async fn a_value_past_the_limit_is_refused_and_the_old_one_stays() {
    let scene = Scene::running(|ctx| async move {
        let memory = ctx.memory(Scope::Task);
        memory.set("k", &"x".repeat((256 << 10) - 2)).await?;
        let refusal = memory.update("k", |text: &mut String| text.push('x')).await.unwrap_err();
        Ok(json!([refusal.to_string(), memory.get::<String>("k").await?.unwrap().len()]))
    });
    let expected = json!(["a value of 262145 bytes is over memory's limit of 262144", 262_142]);
    assert_eq!(scene.await.run().await.output(), expected);
}

#[tokio::test]
async fn keys_come_in_pages_from_their_own_scope_and_prefix() {
    let scene = Scene::running(|ctx| async move {
        let memory = ctx.memory(Scope::Task);
        for number in 0..103 {
            memory.set(&format!("note/{number:03}"), &()).await?;
        }
        memory.set("other", &()).await?;
        memory.remove("note/101").await?;
        memory.remove("absent").await?;
        ctx.memory(Scope::Caller).set("note/999", &()).await?;
        ctx.state::<u32>().set(&1).await?;
        let first = memory.keys("note/", None).await?;
        let second = memory.keys("note/", first.last().map(String::as_str)).await?;
        let rest = memory.keys("", Some("note/102")).await?;
        Ok(json!([first.len(), second, rest, memory.get::<()>("other").await?.is_some()]))
    });
    assert_eq!(scene.await.run().await.output(), json!([100, ["note/100", "note/102"], ["other"], true]));
}

#[tokio::test]
async fn a_value_goes_when_its_time_is_up() {
    let scene = Scene::running(|ctx| async move {
        let memory = ctx.memory(Scope::Caller);
        memory.ttl(Duration::from_millis(20)).set("brief", &1).await?;
        memory.ttl(Duration::MAX).set("lasting", &1).await?;
        ctx.sleep(Duration::from_millis(40)).await?;
        Ok(json!([memory.get::<u32>("brief").await?, memory.keys("", None).await?]))
    });
    assert_eq!(scene.await.run().await.output(), json!([null, ["lasting"]]));
}

#[tokio::test]
async fn concurrent_updates_each_count_once_even_through_an_outage() {
    for faults in [0, 4] {
        let scene = Scene::running(|ctx| async move {
            let counts = join_all((0..4).map(|_| count(&ctx))).await;
            Ok(json!(counts.into_iter().collect::<Result<Vec<_>>>()?))
        })
        .await;
        for fault in [&scene.store.failed_reads, &scene.store.failed_writes, &scene.store.lost_answers] {
            fault.store(faults, SeqCst);
        }
        let tasks = join_all((0..if faults == 0 { 12 } else { 3 }).map(|_| scene.run())).await;
        let outputs = tasks.iter().map(|task| serde_json::from_value::<Vec<usize>>(task.output()).unwrap());
        let mut counts: Vec<_> = outputs.flatten().collect();
        counts.sort_unstable();
        assert_eq!(counts, Vec::from_iter(1..=tasks.len() * 4));
        assert_eq!(scene.store.saved.lock().len(), counts.len());
        assert_eq!(scene.store.lost_answers.load(SeqCst), 0);
    }
}

#[tokio::test]
async fn a_value_of_another_type_is_an_error_that_does_not_quote_it() {
    let scene = Scene::running(|ctx| async move {
        let memory = ctx.memory(Scope::Task);
        memory.set("k", "secret").await?;
        let read = memory.get::<u32>("k").await.unwrap_err();
        let update = memory.update("k", |_: &mut u32| ()).await.unwrap_err();
        memory.update("ratio", |ratio: &mut f64| *ratio = f64::NAN).await.unwrap_err();
        Ok(json!([format!("{read:#}"), format!("{update:#}"), memory.keys("", None).await?]))
    });
    let message = "the value in memory does not fit the type `u32`";
    assert_eq!(scene.await.run().await.output(), json!([message, message, ["k"]]));
}

/// Counts the handler's futures that have been dropped, as parking does.
struct Dropped(Arc<AtomicUsize>);

impl Drop for Dropped {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Runs `handler` until it has parked on a question.
async fn parked<F>(handler: impl Fn(Context) -> F + Send + Sync + 'static) -> (Scene, Task)
where
    F: Future<Output = Result<Value>> + Send + 'static,
{
    let drops = Arc::new(AtomicUsize::new(0));
    let counter = drops.clone();
    let scene = Scene::running(move |ctx| {
        let (guard, work) = (Dropped(counter.clone()), handler(ctx));
        async move {
            let _guard = guard;
            work.await
        }
    })
    .await;
    let waiting = scene.run().await;
    assert_eq!(waiting.status.state, TaskState::InputRequired);
    until(async || drops.load(SeqCst) == 1).await;
    (scene, waiting)
}

#[tokio::test]
async fn a_replay_reads_what_it_read_before_and_writes_nothing_again() {
    let (scene, first) = parked(|ctx| async move {
        let memory = ctx.memory(Scope::Agent);
        let before = (memory.get::<u32>("count").await?, memory.keys("", None).await?);
        memory.remove("last").await?;
        memory.set("last", ctx.task_id()).await?;
        let own = count(&ctx).await?;
        ctx.state::<Vec<u32>>().update(|seen| seen.push(own)).await?;
        ctx.ask("Go on?").await?;
        Ok(json!([before, own, ctx.state::<Vec<u32>>().get().await?, memory.get::<u32>("count").await?]))
    })
    .await;
    let second = scene.run().await;
    let writes = scene.store.saved.lock().len();
    assert_eq!(scene.answer(&first).await.output(), json!([[null, []], 1, [1], 2]));
    assert_eq!(scene.answer(&second).await.output(), json!([[1, ["count", "last"]], 2, [2], 2]));
    assert_eq!(scene.store.saved.lock().len(), writes);
}

#[tokio::test]
async fn state_that_expired_during_a_wait_is_an_error_and_not_a_fresh_start() {
    let (scene, waiting) = parked(|ctx| async move {
        let state = ctx.state::<u32>().ttl(Duration::ZERO);
        assert_eq!(state.get().await?, 0);
        state.set(&7).await?;
        ctx.ask("Go on?").await?;
        let errors: [Error; 2] = [state.get().await.unwrap_err(), state.update(|_| ()).await.unwrap_err()];
        Ok(json!(errors.map(|error| error.to_string())))
    })
    .await;
    assert_eq!(scene.answer(&waiting).await.output(), json!(vec!["the task's state has expired"; 2]));
}
