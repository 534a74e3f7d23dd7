//! A sidecar in front of an MCP server.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use weave::{
    Config,
    a2a::{Content, ErrorKind, Reply, SendMessage, Task, TaskId, TaskState},
    agent::{ApprovalDecision, CallError, HealthStatus},
    authz::Rego,
    prelude::*,
    tasks::SqliteStore,
};
use weave_dev::kit::Cluster;

use crate::{
    mcp_peers::SdkProgram,
    rig::{config, eventually},
};

const POLICY: &str = r#"package test
allow := true
deny contains "not that text" if input.arguments.text == "forbidden"
require_approval contains {"approvers": ["spiffe://example.org/user/*"]} if input.arguments.text == "risky"
"#;

struct Site {
    cluster: Cluster,
    store: Arc<SqliteStore>,
    _folder: tempfile::TempDir,
}

fn sections(server: Value, mut sidecar: Value) -> Value {
    sidecar["mcp_server"] = "notes".into();
    json!({"sidecar": sidecar, "ai": {"mcp_servers": {"notes": server}}})
}

impl Site {
    async fn start(server: Value, sidecar: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(folder.path().join("tasks.db")).await.unwrap().into();
        let mut site = Self { cluster: Cluster::start([]).await.unwrap(), store, _folder: folder };
        site.add(server, sidecar).await;
        site
    }

    async fn crash(&mut self, server: Value) {
        self.cluster.kill("notes").unwrap();
        self.add(server, json!({})).await;
    }

    async fn add(&mut self, server: Value, sidecar: Value) {
        let policy = Rego::builder().policy_source("policy.rego", POLICY).load().unwrap();
        let agent = Agent::from_value(config("notes", sections(server, sidecar))).unwrap();
        let store = self.store.clone();
        let with_store = |agent: Agent| agent.task_log(store.clone()).records(store);
        self.cluster.add_with(agent.authorizer(Arc::new(policy)), with_store).await.unwrap();
    }

    async fn call(&self, caller: &str, tool: &str, arguments: Value) -> Result<Value, CallError> {
        self.cluster.caller(caller).unwrap().call("notes", tool, &arguments).await
    }

    fn client(&self) -> weave::a2a::Client {
        self.cluster.caller("first").unwrap().client("notes").unwrap()
    }

    async fn begin(&self, tool: &str, arguments: Value) -> TaskId {
        let send = SendMessage::from(Message::user(arguments).with_skill(tool)).returning_immediately();
        let Reply::Task(task) = self.client().send_message(send).await.unwrap() else { panic!("no task") };
        task.id
    }

    async fn task_when(&self, task: &TaskId, is_there: impl Fn(&Task) -> bool) -> Task {
        eventually(async || Some(self.client().get_task(task.clone()).await.unwrap()).filter(&is_there)).await
    }

    async fn card(&self) -> Value {
        let caller = self.cluster.caller("first").unwrap();
        serde_json::from_slice(&eventually(async || caller.card_bytes("notes").await.ok()).await).unwrap()
    }

    async fn skills(&self) -> Vec<Value> {
        self.card().await["skills"].as_array().unwrap().iter().map(|skill| skill["id"].clone()).collect()
    }
}

#[tokio::test]
async fn each_tool_is_a_skill_under_policy_with_a_process_for_each_caller() {
    let program = SdkProgram::start().await;
    let site = Site::start(json!({"command": program.command}), json!({})).await;
    assert_eq!(site.skills().await, ["count", "wait", "redescribe", "draw", "fail"]);
    assert!(site.card().await.to_string().contains(r#""properties":{"text":{"type":"string"}}"#));
    for (caller, count) in [("first", "1"), ("second", "1"), ("first", "2")] {
        assert_eq!(site.call(caller, "count", json!({})).await.unwrap(), count);
    }
    for (tool, arguments, words) in [
        ("count", json!({"text": "forbidden"}), "not that text"),
        ("count", json!({"text": 7}), "/text"),
        ("count", json!("some text"), "would not reach the tool"),
        ("burn", json!({}), "names no capability"),
        ("fail", json!({}), "the ink is dry"),
    ] {
        let error = site.call("first", tool, arguments).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(program.events(), ["count", "count", "count", "fail"]);
    let audit = site.cluster.audit("notes").unwrap();
    assert!(audit.iter().any(|record| record["action"] == "count" && record["decision"] == "deny"));

    let drawn = site.begin("draw", json!({})).await;
    let drawn = site.task_when(&drawn, |task| task.status.state == TaskState::Completed).await;
    let [data, text, image] = &drawn.artifacts[0].parts[..] else { panic!("{drawn:?}") };
    assert_eq!((data.data(), text.text()), (Some(json!({"width": 1})), Some("a dot")));
    assert_eq!(
        (&image.content, &*image.media_type),
        (&Content::Raw(vec![0xff, 0xd8, 0xff].into()), "image/jpeg")
    );
}

#[tokio::test]
async fn only_listed_skills_are_offered_and_their_rules_hold() {
    let program = SdkProgram::start().await;
    let skills = json!([
        {"id": "count", "peers": ["spiffe://example.org/agent/admin-*"]},
        {"id": "wait", "timeout_seconds": 1},
    ]);
    let site = Site::start(json!({"command": program.command}), json!({"skills": skills})).await;
    assert_eq!(site.skills().await, ["count", "wait"]);
    assert!(matches!(site.call("first", "count", json!({})).await, Err(CallError::Denied { .. })));
    assert!(matches!(site.call("first", "draw", json!({})).await, Err(CallError::Protocol(_))));
    assert_eq!(site.call("admin-1", "count", json!({})).await.unwrap(), "1");
    assert!(matches!(site.call("first", "wait", json!({})).await, Err(CallError::Failed(_))));
    program.await_events(&["count", "wait", "canceled"]).await;
}

#[tokio::test]
async fn progress_and_a_cancel_pass_and_a_busy_session_is_not_taken_away() {
    let program = SdkProgram::start().await;
    let site = Site::start(json!({"command": program.command, "max_sessions": 1}), json!({})).await;
    site.card().await;
    let task = site.begin("wait", json!({})).await;
    site.task_when(&task, |task| task.status.text() == "waiting").await;
    let refusal = site.call("second", "count", json!({})).await.unwrap_err().to_string();
    assert!(refusal.contains("has no session free"), "{refusal}");
    site.client().cancel_task(task).await.unwrap();
    program.await_events(&["wait", "canceled"]).await;
    assert_eq!(site.call("second", "count", json!({})).await.unwrap(), "1");
}

#[tokio::test]
async fn an_approval_outlives_a_crash_and_a_call_that_one_cuts_short_is_not_repeated() {
    let program = SdkProgram::start().await;
    let server = json!({"command": program.command});
    let mut site = Site::start(server.clone(), json!({})).await;
    site.card().await;
    let task = site.begin("wait", json!({"text": "risky"})).await;
    site.task_when(&task, |task| task.status.state == TaskState::AuthRequired).await;
    site.crash(server.clone()).await;
    assert!(program.events().is_empty());

    let desk = site.cluster.caller("spiffe://example.org/user/approver").unwrap().approvals("notes").unwrap();
    let request = eventually(async || desk.list("").await.unwrap().approvals.pop()).await;
    assert!(request.action.to_string().contains("risky"), "{}", request.action);
    desk.decide(ApprovalDecision::approve(&request.id)).await.unwrap();
    program.await_events(&["wait"]).await;
    site.crash(server).await;
    let task = site.task_when(&task, |task| task.status.state.is_terminal()).await;
    assert_eq!(task.status.state, TaskState::Failed);
    assert_eq!(program.events().iter().filter(|event| *event == "wait").count(), 1);
}

#[tokio::test]
async fn a_pin_outlives_a_restart_and_the_reported_digest_accepts_the_change_for_good() {
    let program = SdkProgram::start().await;
    let server = json!({"command": program.command});
    let mut site = Site::start(server.clone(), json!({})).await;
    site.card().await;
    site.call("first", "redescribe", json!({})).await.unwrap();
    assert!(site.call("first", "count", json!({})).await.unwrap_err().to_string().contains("withheld"));
    site.crash(server.clone()).await;
    assert_eq!(site.skills().await, ["wait", "redescribe", "draw", "fail"]);

    let reported =
        || site.cluster.audit("notes").unwrap().into_iter().find(|it| it["event_type"] == "TOOL_WITHHELD");
    let digest = eventually(async || reported()).await["details"]["digest"].take();
    let wrong = format!("sha256:{}", "0".repeat(64));
    site.crash(json!({"command": program.command, "pins": {"count": digest, "wait": wrong, "draw": "any"}}))
        .await;
    assert_eq!(site.skills().await, ["count", "redescribe", "draw", "fail"]);
    site.crash(server).await;
    site.card().await;
    assert_eq!(site.call("first", "count", json!({})).await.unwrap(), "1");
}

#[tokio::test]
async fn a_server_that_is_down_at_the_start_is_unavailable_until_it_is_up() {
    let (program, folder) = (SdkProgram::start().await, tempfile::tempdir().unwrap());
    let flag = folder.path().join("up");
    let script = format!("test -e '{}' || exit 1; {}", flag.display(), program.command[2].as_str().unwrap());
    let site = Site::start(json!({"command": ["bash", "-c", script]}), json!({})).await;
    let sidecar = site.cluster.agent("notes").unwrap();
    assert_eq!(sidecar.health().await.status, HealthStatus::Degraded);
    let send = site.client().send_message(Message::user(json!({})).with_skill("count")).await;
    assert_eq!(send.unwrap_err().kind(), ErrorKind::Unavailable);
    std::fs::write(flag, "").unwrap();
    site.card().await;
    assert_eq!(site.call("first", "count", json!({})).await.unwrap(), "1");
    assert_eq!(sidecar.health().await.status, HealthStatus::Healthy);
}

#[tokio::test]
async fn the_doctor_lists_the_servers_tools() {
    let program = SdkProgram::start().await;
    let mut sections = config("notes", sections(json!({"command": program.command}), json!({})));
    sections["server"] = json!({"host": "127.0.0.1", "port": 0});
    sections["tasks"] = json!({"store": "memory"});
    sections["identity"] = json!({"provider": "mtls-static", "certificate_path": "none", "private_key_path": "none", "ca_cert_path": "none"});
    let findings = Config::from_value(sections).unwrap().diagnose(Duration::from_secs(20)).await;
    assert!(findings.iter().any(|finding| finding.detail == "the MCP server lists 5 tools"), "{findings:?}");
}

#[test]
fn a_setting_that_would_have_no_effect_is_refused() {
    let (program, remote) = (|| json!({"command": ["notes"]}), "https://notes.test/mcp");
    let behind = |server| sections(server, json!({}));
    let egress = |tools: Value| json!({"sidecar": {"upstream": "http://127.0.0.1:1", "egress": "127.0.0.1:2"}, "ai": {"tools": tools}});
    let agent = |server: Value| json!({"ai": {"mcp_servers": {"notes": server}}});
    for (sections, words) in [
        (json!({"sidecar": {"mcp_server": "notes"}}), "`sidecar.mcp_server`: must name an entry"),
        (sections(program(), json!({"upstream": "http://127.0.0.1:1"})), "`sidecar.upstream`: has no effect"),
        (sections(program(), json!({"egress": "127.0.0.1:2"})), "`sidecar.egress`: has no effect"),
        (sections(program(), json!({"skills": [{"id": "GetTask"}]})), "`sidecar.skills.0`"),
        (behind(json!({"url": remote, "person_token": "notes"})), "listed for no person"),
        (
            egress(json!({"approvals": [{"tool": "a", "approvers": "spiffe://example.org/user/*"}]})),
            "`require_approval`",
        ),
        (egress(json!({"max_turns": 2})), "`ai.tools.max_turns`: has no effect"),
        (agent(json!({"command": ["notes"], "person_token": "notes"})), "person_token`: has no effect"),
        (
            agent(json!({"url": remote, "person_token": "notes", "bearer_token_env": "KEY"})),
            "remove one of the two",
        ),
        (
            agent(json!({"url": remote, "person_token": "notes", "share_session": true})),
            "cannot share a session",
        ),
        (agent(json!({"url": remote, "pins": {"read": "abc"}})), "the pin of \"read\" must be"),
    ] {
        let error = Config::from_value(config("notes", sections)).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
