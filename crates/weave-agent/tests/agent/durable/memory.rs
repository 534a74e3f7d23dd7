//! Memory across a crash and across a long wait.

use weave_agent::Scope;
use weave_tasks::{MemoryRecords, Records, records::Record};

use super::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Records that outlive the agent, and whose time the test can move on.
#[derive(Default)]
struct Disk {
    records: MemoryRecords,
    expiries: Mutex<std::collections::HashMap<String, Option<Timestamp>>>,
    /// Cut as soon as the next write of the key `count` is saved.
    fuse: Mutex<Option<Arc<Cable>>>,
}

#[async_trait]
impl Records for Disk {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        self.records.get(key).await
    }

    async fn swap(&self, key: &str, old: Option<Bytes>, new: Option<Record>) -> Result<Written, StoreError> {
        self.expiries.lock().insert(key.into(), new.as_ref().and_then(|record| record.expires_at));
        let written = self.records.swap(key, old, new).await;
        self.fuse
            .lock()
            .take_if(|_| key.ends_with("/count"))
            .inspect(|cable| cable.is_cut.store(true, SeqCst));
        written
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

impl Disk {
    async fn all(&self) -> Vec<(String, Bytes)> {
        self.records.scan("memory/", "", usize::MAX).await.unwrap()
    }

    async fn values(&self) -> usize {
        self.all().await.iter().filter(|(key, _)| !key.starts_with("memory/due/")).count()
    }

    /// Leaves the records as they would be that much later: expired ones go, and times and days in the rest move back.
    async fn age(&self, time: Duration) {
        fn move_back(value: &mut Value, time: Duration) {
            if let Ok(moment) = serde_json::from_value::<Timestamp>(value.clone()) {
                *value = json!(Timestamp::from_unix_millis(moment.unix_millis() - time.as_millis() as i64));
            }
            value.as_object_mut().into_iter().flatten().for_each(|(_, member)| move_back(member, time));
        }
        for (key, old) in self.all().await {
            let mut value = serde_json::from_slice(&old).unwrap();
            move_back(&mut value, time);
            let expiry = self.expiries.lock().get(&key).copied().flatten();
            let lasts = expiry.is_none_or(|expiry| expiry.remaining() > time);
            self.records.swap(&key, Some(old), None).await.unwrap();
            let earlier = |part: &str| match part.parse::<u64>() {
                Ok(day) if part.len() == 8 => format!("{:08}", day - time.as_secs() / DAY.as_secs()),
                _ => part.to_owned(),
            };
            let key = key.split('/').map(earlier).collect::<Vec<_>>().join("/");
            self.records.swap(&key, None, lasts.then(|| Record::new(value.to_string(), None))).await.unwrap();
        }
    }
}

async fn live_on<F: Future<Output = Result<Value>> + Send + 'static>(
    stage: &Stage,
    disk: &Arc<Disk>,
    job: impl Fn(Context) -> F + Send + Sync + 'static,
) -> Life {
    let job = Capability::new("job", move |ctx, _: NoInput| job(ctx)).durable();
    stage.live_as(stage.worker.builder().records(disk.clone()).capability(job)).await
}

async fn add(ctx: &Context) -> Result<u32> {
    ctx.memory(Scope::Agent).update("count", |count: &mut u32| *count += 1).await
}

/// The agent dies between the write of `verb` and its journal's, and 20 other writes come before the task resumes.
/// Gives the task's output and the count that is left.
async fn interrupted(verb: &'static str, others_remove: bool) -> Value {
    let job = move |ctx: Context| async move {
        let memory = ctx.memory(Scope::Agent);
        let result = match verb {
            "update" => json!(add(&ctx).await?),
            "update in a step" => json!(ctx.step("outer", |_| add(&ctx)).await?),
            "set" => json!(memory.set("count", &1).await?),
            _ => json!(memory.remove("count").await?),
        };
        Ok(json!([result, memory.get::<u32>("count").await?]))
    };
    let other = || {
        Capability::new("other", move |ctx: Context, _: NoInput| async move {
            if others_remove {
                ctx.memory(Scope::Agent).remove("count").await?;
            }
            for _ in 0..20 {
                add(&ctx).await?;
            }
            Ok(())
        })
    };
    let (stage, disk) = (Stage::new(), Arc::new(Disk::default()));
    let run_other = async || {
        // This replica does not get the crashed task, since it finds nothing due.
        let replica = stage.worker.builder().records(disk.clone()).capability(other());
        let cable = Cable::to(&stage.store);
        cable.finds_nothing_due.store(true, SeqCst);
        let replica = stage.worker.start(replica.task_log(cable)).await;
        assert_eq!(
            task(stage.client().send_message(ask("other", json!({}))).await).status.state,
            TaskState::Completed
        );
        replica.stop().await;
    };
    if verb == "remove" {
        run_other().await;
    }
    let life = live_on(&stage, &disk, job).await;
    *disk.fuse.lock() = Some(life.cable.clone());
    let id = stage.submit().await;
    until(async || life.cable.is_cut.load(SeqCst)).await;
    life.crash();
    run_other().await;

    let life = live_on(&stage, &disk, job).await;
    let output = stage.ended(&id).await.output();
    life.agent.stop().await;

    // Nothing but the count is left in the end.
    disk.age(2 * DAY).await;
    let _life = live_on(&stage, &disk, job).await;
    until(async || disk.all().await.len() == 1).await;
    output
}

#[tokio::test]
async fn a_write_to_memory_counts_once_across_a_crash_whoever_writes_meanwhile() {
    let outputs = tokio::join!(
        interrupted("update", false),
        interrupted("update", true),
        interrupted("set", false),
        interrupted("remove", false),
    );
    assert_eq!(json!(outputs), json!([[1, 21], [1, 20], [null, 21], [null, 20]]));
}

#[tokio::test]
async fn an_update_within_a_step_counts_once_across_a_crash() {
    assert_eq!(interrupted("update in a step", false).await, json!([1, 21]));
}

#[tokio::test]
async fn task_and_context_memory_last_while_their_task_waits_and_go_after_it() {
    let job = async |ctx: Context| {
        let scopes = [Scope::Task, Scope::Context].map(|scope| ctx.memory(scope));
        for memory in &scopes {
            memory.set("note", "kept").await?;
        }
        ctx.state::<u32>().set(&7).await?;
        ctx.next_message().await?;
        let [task, context] = [scopes[0].get::<String>("note").await?, scopes[1].get("note").await?];
        Ok(json!([task, context, ctx.state::<u32>().get().await.ok()]))
    };
    let (stage, disk) = (Stage::new(), Arc::new(Disk::default()));
    let life = live_on(&stage, &disk, job).await;
    let (waiting, gone) = (stage.submit().await, stage.submit().await);
    stage.parked(&waiting).await;
    stage.parked(&gone).await;
    stage.tell(&gone, "end").await;
    stage.ended(&gone).await;
    life.agent.stop().await;
    assert_eq!(disk.values().await, 6);

    // The ended task's own memory goes first, and its context's after 30 days.
    for (days, left) in [(28, 4), (400, 3)] {
        disk.age(days * DAY).await;
        let life = live_on(&stage, &disk, job).await;
        until(async || disk.values().await <= left).await;
        life.agent.stop().await;
        assert_eq!(disk.values().await, left);
    }
    let life = live_on(&stage, &disk, job).await;
    stage.tell(&waiting, "go on").await;
    assert_eq!(stage.ended(&waiting).await.output(), json!(["kept", "kept", 7]));
    life.agent.stop().await;

    disk.age(2 * DAY).await;
    let _life = live_on(&stage, &disk, job).await;
    until(async || disk.all().await.is_empty()).await;
}
