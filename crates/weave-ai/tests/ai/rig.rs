//! The agent `asker`, whose capability `run` is the test's own code, and the agent `worker`, which has the tools.

use std::{fs, sync::Arc, time::Duration};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Barrier;
use weave::{
    a2a::{Client, SendMessage, Task, TaskId, TaskState},
    ai::AiError,
    authz::Rego,
    prelude::*,
    tasks::SqliteStore,
};
use weave_dev::kit::Cluster;

pub(crate) const OPEN: &str = "package test\nallow := true\n";
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    /// What the worker has done.
    pub(crate) effects: Arc<Mutex<Vec<String>>>,
    asker: Box<dyn Fn() -> Agent + Send + Sync>,
    store: Arc<SqliteStore>,
    folder: tempfile::TempDir,
}

#[derive(Deserialize, JsonSchema)]
struct Terms {
    a: i64,
    b: i64,
}

struct Worker {
    effects: Arc<Mutex<Vec<String>>>,
    meeting: Barrier,
}

#[capabilities]
impl Worker {
    /// Adds.
    #[capability(tags = ["math"])]
    async fn add(&self, _: Context, Terms { a, b }: Terms) -> Result<Value> {
        self.effects.lock().push(format!("add {a} {b}"));
        Ok(json!({"sum": a + b}))
    }

    #[capability]
    async fn shout(&self, ctx: Context, text: String) -> Result<String> {
        if text == "twice" {
            ctx.artifact(weave::a2a::Artifact::new("first", json!({"said": text})), true).await?;
        }
        Ok(text.to_uppercase())
    }

    #[capability]
    async fn chain(&self, ctx: Context) -> Result<Vec<String>> {
        Ok(ctx.chain().iter().chain([ctx.caller()]).map(ToString::to_string).collect())
    }

    /// Ends only once a second call is here too.
    #[capability]
    async fn meet(&self, ctx: Context, name: String) -> Result<String> {
        self.effects.lock().push(ctx.task_id().to_string());
        self.meeting.wait().await;
        Ok(name)
    }

    #[capability]
    async fn wipe(&self, _: Context) -> Result<()> {
        self.effects.lock().push("wipe".into());
        Ok(())
    }

    #[capability(peer = "spiffe://example.org/agent/admin-*")]
    async fn admin(&self, _: Context) -> Result<()> {
        self.effects.lock().push("admin".into());
        Ok(())
    }
}

impl Rig {
    pub(crate) async fn start<T, F>(
        ai: Value,
        code: impl Fn(Context) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        T: Serialize + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        Self::under([OPEN, OPEN], ai, code).await
    }

    /// With the policies of the asker and of the worker. An [`AiError`] becomes the output, as `error`.
    pub(crate) async fn under<T, F>(
        [of_asker, of_worker]: [&'static str; 2],
        ai: Value,
        code: impl Fn(Context) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        T: Serialize + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let effects = Arc::<Mutex<Vec<_>>>::default();
        let worker = agent("worker", of_worker, json!({}));
        let worker = worker.capabilities(Worker { effects: effects.clone(), meeting: Barrier::new(2) });
        let asker = Box::new(move || {
            let code = code.clone();
            let run = Capability::new("run", move |ctx: Context, _: NoInput| {
                let running = code(ctx);
                async move {
                    running.await.map(|output| json!(output)).or_else(|error| {
                        match error.downcast_ref::<AiError>() {
                            Some(cause) => Ok(json!({"error": cause})),
                            None => Err(error),
                        }
                    })
                }
            });
            let sections = json!({"ai": ai, "peers": {"worker": {"address": "127.0.0.1:1"}}});
            agent("asker", of_asker, sections).capability(run.durable())
        });
        let (cluster, folder) = (Cluster::start([worker]).await.unwrap(), tempfile::tempdir().unwrap());
        let store = SqliteStore::open(folder.path().join("tasks.db")).await.unwrap().into();
        let mut rig = Self { cluster, effects, asker, store, folder };
        rig.start_asker().await;
        rig
    }

    pub(crate) async fn run(&self) -> Value {
        self.cluster.caller("ada").unwrap().call("asker", "run", &json!({})).timeout(PATIENCE).await.unwrap()
    }

    pub(crate) fn client(&self) -> Client {
        self.cluster.caller("ada").unwrap().client("asker").unwrap()
    }

    pub(crate) async fn begin(&self) -> TaskId {
        let send = SendMessage::from(Message::user(json!({})).with_skill("run")).returning_immediately();
        let weave::a2a::Reply::Task(task) = self.client().send_message(send).await.unwrap() else {
            panic!("no task")
        };
        task.id
    }

    pub(crate) async fn task_when(&self, task: &TaskId, is_there: impl Fn(&Task) -> bool) -> Task {
        let client = self.client();
        eventually(async || Some(client.get_task(task.clone()).await.unwrap()).filter(&is_there)).await
    }

    pub(crate) async fn output_of(&self, task: &TaskId) -> Value {
        let task = self.task_when(task, |task| task.status.state.is_terminal()).await;
        assert_eq!(task.status.state, TaskState::Completed, "{}", task.status.text());
        task.output()
    }

    pub(crate) async fn crash(&mut self) {
        self.cluster.kill("asker").unwrap();
        self.start_asker().await;
    }

    /// The asker's tasks and journals, as they lie on disk.
    pub(crate) fn stored(&self) -> String {
        let files = fs::read_dir(&self.folder).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
        files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
    }

    /// The operation, the action and the reason of each call that `agent` refused.
    pub(crate) fn refusals(&self, agent: &str) -> Vec<String> {
        let records = self
            .cluster
            .audit(agent)
            .unwrap()
            .into_iter()
            .filter(|record| record["decision"] == "deny" && record["listing"].is_null());
        records
            .map(|it| {
                ["operation", "action", "reason"].map(|key| it[key].as_str().unwrap_or_default()).join(" ")
            })
            .collect()
    }

    async fn start_asker(&mut self) {
        let store = self.store.clone();
        self.cluster.add_with((self.asker)(), |agent| agent.task_log(store)).await.unwrap();
    }
}

pub(crate) fn config(name: &str, mut sections: Value) -> Value {
    sections["agent"] = json!({"name": name, "trust_domain": "example.org"});
    sections["authorization"] = json!({"rules": [{"callers": ["spiffe://example.org/**"]}]});
    // The cluster replaces the store. Only this kind may have the short lease that a test of a crash needs.
    sections["tasks"] = json!({"store": "postgres://127.0.0.1:1/unused", "lease_seconds": 2});
    sections
}

fn agent(name: &str, policy: &str, sections: Value) -> Agent {
    let policy = Rego::builder().policy_source("policy.rego", policy).load().unwrap();
    Agent::from_value(config(name, sections)).unwrap().authorizer(Arc::new(policy))
}

pub(crate) async fn eventually<T>(mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let asking = async {
        loop {
            match ask().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, asking).await.expect("it never came about")
}

#[track_caller]
pub(crate) fn assert_fails(output: &Value, kind: &str, words: &str) {
    let error = &output["error"];
    assert!(error["kind"] == kind && error.to_string().contains(words), "no {kind} with {words:?}: {output}");
}
