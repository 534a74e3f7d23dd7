//! What a release stored opens, whole, in every later one. `examples/tests/stored` has a folder for each release.
//!
//! The capabilities here must go on asking for the same steps, or those folders' tasks could not resume.

use std::{
    fs,
    io::BufReader,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use weave::{
    a2a::{Client, SendMessage, Task, TaskId, TaskState, Timestamp},
    agent::{ApprovalDecision, ExpectedSigner, Outbound},
    authz::{AuditReport, AuditVerifier},
    identity::Bundles,
    prelude::*,
};
use weave_dev::DevCa;

use crate::{
    fleet::{eventually, id},
    postgres::Postgres,
};

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const SKILLS: [&str; 4] = ["visit", "ask", "approve", "halfway"];

/// Each step gives the name of the process that ran it. A wait that has run out is begun again, so that the test
/// does not depend on the age of the data.
struct Keeper(&'static str);

#[capabilities]
impl Keeper {
    #[capability]
    async fn visit(&self, ctx: Context) -> Result<u32> {
        ctx.memory(Scope::Caller).update("visits", |visits: &mut u32| *visits += 1).await
    }

    #[capability(durable)]
    async fn ask(&self, ctx: Context) -> Result<[String; 2]> {
        let first = self.sign(&ctx, "first").await?;
        let answer = match ctx.ask("Who?").await {
            Ok(answer) => answer,
            Err(_) => ctx.ask("Who?").await?,
        };
        Ok([first, answer.text()])
    }

    #[capability(durable)]
    async fn approve(&self, ctx: Context) -> Result<[String; 2]> {
        let first = self.sign(&ctx, "first").await?;
        let request =
            || Approval::of(&"deploy").approvers("spiffe://example.org/agent/dana").expires_in(YEAR);
        while !ctx.approval(request()).await?.is_approved() {}
        Ok([first, self.sign(&ctx, "second").await?])
    }

    #[capability(durable)]
    async fn halfway(&self, ctx: Context) -> Result<[String; 2]> {
        let first = self.sign(&ctx, "first").await?;
        ctx.progress("halfway").await?;
        if self.0 == "writer" {
            ctx.step("second", |_| std::future::pending::<Result<String>>()).await?;
        }
        Ok([first, self.sign(&ctx, "second").await?])
    }

    async fn sign(&self, ctx: &Context, step: &str) -> Result<String> {
        ctx.step(step, |_| async { Ok(self.0.to_owned()) }).await
    }
}

struct Running {
    agent: RunningAgent,
    ca: DevCa,
    callers: TempDir,
}

impl Running {
    async fn start(keeper: Keeper, folder: &Path, store: &str) -> Self {
        let ca = DevCa::new("example.org".parse().unwrap()).unwrap();
        let agent = Self::agent(&ca, folder, store).capabilities(keeper);
        Self { agent: agent.start().await.unwrap(), ca, callers: TempDir::new().unwrap() }
    }

    fn agent(ca: &DevCa, folder: &Path, store: &str) -> Agent {
        let mut settings = settings("keeper");
        settings["agent"]["data_dir"] = json!(folder);
        settings["server"] = json!({"host": "127.0.0.1", "port": 0, "graceful_shutdown_seconds": 0});
        settings["tasks"] =
            json!({"store": store, "retention_seconds": "forever", "input_timeout_seconds": YEAR.as_secs()});
        let identity = Arc::new(ca.identity(&id("keeper")).unwrap().1);
        Agent::from_value(settings).unwrap().identity_provider(identity)
    }

    async fn caller(&self, name: &str) -> Outbound {
        let files = self.ca.write_pem(&id(name), Duration::from_secs(3600), self.callers.path()).unwrap();
        let mut settings = settings(name);
        settings["agent"]["data_dir"] = json!(self.callers.path().join(name));
        settings["identity"] = json!({
            "provider": "mtls-static",
            "certificate_path": files.certificate,
            "private_key_path": files.private_key,
            "ca_cert_path": files.ca_cert,
        });
        settings["peers"] = json!({"keeper": {"address": self.agent.local_addr()}});
        Config::from_value(settings).unwrap().outbound().await.unwrap()
    }
}

fn settings(name: &str) -> Value {
    json!({
        "agent": {"name": name, "trust_domain": "example.org"},
        "authorization": {"rules": [{"callers": ["spiffe://example.org/agent/*"]}]},
    })
}

async fn send(client: &Client, skill: &str) -> Task {
    let send = SendMessage::from(Message::user(json!({})).with_skill(skill)).returning_immediately();
    client.with_idempotency_key(skill).send_message(send).await.unwrap().into_task().unwrap()
}

async fn once(client: &Client, task: &TaskId, is_there: impl Fn(&Task) -> bool) -> Task {
    eventually(async || Some(client.get_task(task.clone()).await.unwrap()).filter(&is_there)).await
}

/// Leaves a store, `audit.jsonl`, the root that verifies it, and `tasks.json` with the tasks as they were last seen.
async fn write(folder: &Path, store: &str) {
    let running = Running::start(Keeper("writer"), folder, store).await;
    let alice = running.caller("alice").await.client("keeper").unwrap();
    let mut tasks = Vec::new();
    for skill in SKILLS {
        let has_settled =
            |task: &Task| task.status.state != TaskState::Working || task.status.text() == "halfway";
        tasks.push(once(&alice, &send(&alice, skill).await.id, has_settled).await);
    }
    fs::write(folder.join("tasks.json"), format!("{:#}\n", json!(tasks))).unwrap();
    let root =
        running.ca.write_pem(&id("keeper"), Duration::from_secs(60), running.callers.path()).unwrap().ca_cert;
    fs::copy(root, folder.join("root.pem")).unwrap();
    running.agent.stop().await;
}

async fn resume(folder: &Path, store: &str) {
    let tasks: [Task; 4] = serde_json::from_slice(&fs::read(folder.join("tasks.json")).unwrap()).unwrap();
    let mut roots = Bundles::default();
    roots.add_pem_file("example.org".parse().unwrap(), &folder.join("root.pem")).unwrap();
    let before = verified(folder, &roots, None);

    // A check before the deploy reads the store as the earlier release has it.
    let (ca, file) =
        (DevCa::new("example.org".parse().unwrap()).unwrap(), || fs::read(folder.join("tasks.db")).ok());
    let (unchecked, agent) = (file(), || Running::agent(&ca, folder, store));
    let fitting = agent().capabilities(Keeper("checker")).check_replay().await.unwrap();
    assert_eq!((fitting.checked, fitting.misfits.len()), (3, 0));
    assert_eq!(agent().check_replay().await.unwrap().misfits.len(), 3);
    assert!(file() == unchecked);

    let running = Running::start(Keeper("reader"), folder, store).await;
    let caller = running.caller("alice").await;
    let alice = caller.client("keeper").unwrap();
    for (skill, task) in SKILLS.iter().zip(&tasks) {
        assert_eq!(send(&alice, skill).await.id, task.id, "an idempotency key was forgotten");
    }
    let [visit, ask, approve, halfway] = tasks;
    assert_eq!(alice.get_task(visit.id.clone()).await.unwrap(), visit);
    assert_eq!(caller.call::<_, u32>("keeper", "visit", &json!({})).await.unwrap(), 2);

    assert_eq!([ask.status.state, approve.status.state], [TaskState::InputRequired, TaskState::AuthRequired]);
    alice.send_message(Message::user("Ada").with_task(ask.id.clone())).await.unwrap();
    let dana = running.caller("dana").await.approvals("keeper").unwrap();
    let open =
        async || dana.list("").await.unwrap().approvals.pop().filter(|it| it.expires_at > Timestamp::now());
    dana.decide(ApprovalDecision::approve(eventually(open).await.id)).await.unwrap();
    for (task, second) in [(ask, "Ada"), (approve, "reader"), (halfway, "reader")] {
        let ended = once(&alice, &task.id, |task| task.status.state.is_terminal()).await;
        assert_eq!(ended.output(), json!(["writer", second]), "{}", ended.status.text());
    }

    running.agent.stop().await;
    let domain = running.ca.trust_domain();
    roots.insert(domain.clone(), [roots.roots(domain), running.ca.bundles().roots(domain)].concat());
    assert!(verified(folder, &roots, before.anchor.as_deref()).records > before.records);
}

fn verified(folder: &Path, roots: &Bundles, anchor: Option<&str>) -> AuditReport {
    let signer = ExpectedSigner::new(id("keeper"), roots.clone());
    let mut verifier = anchor.into_iter().fold(AuditVerifier::new(&signer), AuditVerifier::anchor);
    verifier.read("audit", BufReader::new(fs::File::open(folder.join("audit.jsonl")).unwrap())).unwrap();
    let report = verifier.finish();
    assert!(report.is_intact() && report.chains == 1 && report.uncovered == 0, "{report:?}");
    report
}

/// A copy of each release's folder for this kind of store.
fn released(kind: &str) -> Vec<TempDir> {
    let releases = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored")).unwrap();
    let copies: Vec<_> = releases.map(|release| copy_of(&release.unwrap().path().join(kind))).collect();
    assert!(!copies.is_empty());
    copies
}

fn copy_of(folder: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    copy
}

/// Where this build's data is left, to be checked in at a release.
fn candidate(kind: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stored").join(kind);
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(&folder).unwrap();
    folder
}

async fn resume_dump(folder: &Path) {
    let database = Postgres::new().await;
    database.run("psql", &["--command", &fs::read_to_string(folder.join("dump.sql")).unwrap()]).await;
    // A migration must also work where the database is replicated.
    database.sql("CREATE PUBLICATION everything FOR ALL TABLES").await;
    resume(folder, &database.url()).await;
}

#[tokio::test]
async fn each_releases_sqlite_store_resumes() {
    for folder in released("sqlite") {
        resume(folder.path(), "sqlite").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn each_releases_postgres_dump_resumes() {
    for folder in released("postgres") {
        resume_dump(folder.path()).await;
    }
}

#[tokio::test]
async fn this_builds_sqlite_store_resumes() {
    let folder = candidate("sqlite");
    write(&folder, "sqlite").await;
    eventually(async || (!folder.join("tasks.db-wal").exists()).then_some(())).await;
    fs::remove_file(folder.join("tasks.db.lock")).unwrap();
    resume(copy_of(&folder).path(), "sqlite").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn this_builds_postgres_dump_resumes() {
    let (folder, database) = (candidate("postgres"), Postgres::new().await);
    write(&folder, &database.url()).await;
    let dump = database.run("pg_dump", &["--inserts", "--no-owner"]).await;
    // These lines are for one version of psql or of the server.
    let is_portable = |line: &&str| !line.starts_with('\\') && !line.starts_with("SET transaction_timeout");
    fs::write(folder.join("dump.sql"), dump.split_inclusive('\n').filter(is_portable).collect::<String>())
        .unwrap();
    resume_dump(copy_of(&folder).path()).await;
}
