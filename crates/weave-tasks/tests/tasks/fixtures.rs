//! An engine whose work the test does by hand, over a log that can hold or fail writes.
//!
//! Tests run on a paused clock, which moves only when nothing else can. So `settle` waits for exactly that.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Mutex, RwLock, mpsc, oneshot};
use weave_a2a::*;
use weave_tasks::{log::*, *};

/// A task at work. Dropping it makes the executor panic.
pub(crate) struct Job {
    pub(crate) run: Run,
    pub(crate) outcome: oneshot::Sender<Outcome>,
}

impl Job {
    pub(crate) fn id(&self) -> TaskId {
        self.run.task_id().clone()
    }

    pub(crate) async fn chunk(&self, text: &str, last: bool) {
        self.run.artifact(Artifact::new("out", text), last).await.unwrap();
    }

    pub(crate) async fn end(self, outcome: Outcome) -> TaskId {
        let id = self.id();
        self.outcome.send(outcome).unwrap();
        settle().await;
        id
    }

    pub(crate) async fn complete(self) -> TaskId {
        self.end(Outcome::completed()).await
    }
}

pub(crate) struct ByHand(mpsc::UnboundedSender<Job>);

#[async_trait]
impl Executor for ByHand {
    type Caller = String;

    async fn execute(&self, _: String, run: Run) -> Outcome {
        let (outcome, decided) = oneshot::channel();
        self.0.send(Job { run, outcome }).ok();
        decided.await.expect("secret-detail")
    }

    fn reply(&self, _: &String, message: &Message) -> Option<Message> {
        assert_ne!(message.text(), "panic at once", "secret-detail");
        (message.text() == "ping").then(|| Message::agent("pong"))
    }
}

#[derive(Default)]
pub(crate) struct Log {
    store: MemoryStore,
    /// Writes queue in order while a test holds this for writing.
    pub(crate) gate: RwLock<()>,
    pub(crate) failing: AtomicBool,
    pub(crate) losing_answers: AtomicBool,
    /// The next write fails, and lands only when another arrives.
    pub(crate) landing_late: AtomicBool,
    late: parking_lot::Mutex<Option<Write>>,
    /// The next write is refused.
    pub(crate) full: AtomicBool,
    pub(crate) persistent: AtomicBool,
    pub(crate) reads: AtomicUsize,
    pub(crate) entries_read: AtomicUsize,
    /// Each write that reached the store.
    pub(crate) writes: parking_lot::Mutex<Vec<Write>>,
}

#[async_trait]
impl TaskLog for Log {
    async fn write(&self, write: Write) -> Result<Written, StoreError> {
        let _open = self.gate.read().await;
        if self.failing.load(SeqCst) {
            return Err(StoreError::Unavailable("secret-detail".into()));
        }
        if self.full.swap(false, SeqCst) {
            return Err(StoreError::Full);
        }
        let late = self.late.lock().take();
        if let Some(late) = late {
            self.store.write(late).await?;
        }
        if self.landing_late.swap(false, SeqCst) {
            *self.late.lock() = Some(write);
            return Err(StoreError::Unavailable("no answer in time".into()));
        }
        self.writes.lock().push(write.clone());
        let written = self.store.write(write).await;
        if self.losing_answers.load(SeqCst) && matches!(written, Ok(Written::Saved)) {
            Err(StoreError::Unavailable("connection lost".into()))
        } else {
            written
        }
    }

    async fn head(&self, owner: &str, task: &TaskId) -> Result<Option<Head>, StoreError> {
        let head = self.store.head(owner, task).await;
        // As with a database, the answer may be stale by the time it arrives.
        tokio::task::yield_now().await;
        head
    }

    async fn read(
        &self,
        owner: &str,
        task: &TaskId,
        skip: u64,
        limit: usize,
    ) -> Result<Option<Vec<Bytes>>, StoreError> {
        let entries = self.store.read(owner, task, skip, limit).await;
        self.reads.fetch_add(1, SeqCst);
        self.entries_read.fetch_add(entries.iter().flatten().map(Vec::len).sum(), SeqCst);
        tokio::task::yield_now().await;
        entries
    }

    async fn claim(&self, owner: &str, key: &str) -> Result<Option<Claim>, StoreError> {
        self.store.claim(owner, key).await
    }

    async fn list(&self, owner: &str, query: &Query) -> Result<Listing, StoreError> {
        self.store.list(owner, query).await
    }

    async fn renew(&self, runner: &str, lease: std::time::Duration) -> Result<(), StoreError> {
        self.store.renew(runner, lease).await
    }

    async fn due(&self, limit: usize) -> Result<Vec<Head>, StoreError> {
        self.store.due(limit).await
    }

    async fn awaiting_approval(&self, from: &TaskId, limit: usize) -> Result<Vec<Head>, StoreError> {
        self.store.awaiting_approval(from, limit).await
    }

    async fn prune(&self, before: weave_a2a::Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.store.prune(before, limit).await
    }

    async fn task_bytes(&self, owner: &str) -> Result<u64, StoreError> {
        self.store.task_bytes(owner).await
    }

    fn is_persistent(&self) -> bool {
        self.persistent.load(SeqCst)
    }
}

struct Acting(Engine<ByHand>, &'static str);

#[async_trait]
impl Handler<()> for Acting {
    async fn handle(&self, call: Call<()>, request: Request) -> Result<Response, Error> {
        if request != Request::GetAgentCard {
            return self.0.handle(call.with_caller(self.1.to_owned()), request).await;
        }
        let card = serde_json::json!({
            "supportedInterfaces": [AgentInterface::new("https://agent.test/", "JSONRPC", "1.0")],
            "capabilities": {"streaming": true, "extensions": [{"uri": WEAVE_EXTENSION}]},
        });
        Ok(Response::Card(serde_json::from_value(card).unwrap()))
    }
}

pub(crate) struct Agent {
    pub(crate) engine: Engine<ByHand>,
    pub(crate) log: Arc<Log>,
    pub(crate) alice: Client,
    pub(crate) bob: Client,
    jobs: Mutex<mpsc::UnboundedReceiver<Job>>,
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.engine.halt();
    }
}

impl Agent {
    pub(crate) fn new() -> Self {
        Self::with(MemoryStore::default(), Limits::default())
    }

    pub(crate) fn with(store: MemoryStore, limits: Limits) -> Self {
        let (sender, jobs) = mpsc::unbounded_channel();
        let log = Arc::new(Log { store, ..Log::default() });
        let engine = Engine::new(ByHand(sender), log.clone(), limits);
        let [alice, bob] = ["alice", "bob"].map(|owner| Client::new(Acting(engine.clone(), owner)));
        Self { engine, log, alice, bob, jobs: Mutex::new(jobs) }
    }

    pub(crate) async fn job(&self) -> Job {
        soon(self.jobs.lock().await.recv()).await.unwrap()
    }

    pub(crate) async fn has_no_new_job(&self) -> bool {
        settle().await;
        self.jobs.lock().await.is_empty()
    }

    pub(crate) async fn start(&self) -> Job {
        submit(&self.alice, go()).await.unwrap();
        self.job().await
    }

    pub(crate) async fn get(&self, task: &TaskId) -> Task {
        self.alice.get_task(task.clone()).await.unwrap()
    }
}

pub(crate) fn go() -> Message {
    Message::user("go")
}

pub(crate) async fn submit(client: &Client, message: Message) -> Result<Task, Error> {
    Ok(client.send_message(SendMessage::from(message).returning_immediately()).await?.into_task().unwrap())
}

pub(crate) async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// Turns a hang into a failure.
pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(600), work).await.expect("it never finished")
}

pub(crate) async fn is_silent(events: &mut EventStream) -> bool {
    tokio::time::timeout(Duration::from_secs(10), events.next()).await.is_err()
}

/// Each remaining event as its number and gist.
pub(crate) async fn told(events: EventStream) -> Vec<String> {
    let line = |event: Event| {
        let gist = match event.update {
            Update::Task(task) => format!("task {}", task.status.state),
            Update::StatusUpdate(update) => update.status.state.to_string(),
            Update::ArtifactUpdate(update) => update.artifact.text(),
            other => panic!("{other:?}"),
        };
        format!("{} {gist}", event.sequence.unwrap())
    };
    soon(events.map_ok(line).try_collect()).await.unwrap()
}

pub(crate) fn kind<T>(outcome: Result<T, Error>) -> ErrorKind {
    outcome.err().expect("it succeeded").kind()
}
