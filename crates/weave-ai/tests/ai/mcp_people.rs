//! The tool loop with an MCP server that takes the token of a task's person.

use std::sync::Arc;

use axum::{body::Body, response::IntoResponse};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use weave::{
    a2a::{TaskId, TaskState, Timestamp},
    gateway::GatewayAgent,
    prelude::*,
    tasks::SqliteStore,
};
use weave_dev::{DevIssuer, DevPerson, kit::Cluster};

use crate::{
    mcp_peers::{Era, ScriptedServer},
    rig::{config, eventually},
    stand_in::*,
    tools::ask,
};

struct Office {
    cluster: Cluster,
    issuer: DevIssuer,
    /// It quotes the token that it was sent.
    server: ScriptedServer,
    model: StandIn,
    folder: tempfile::TempDir,
}

impl Office {
    async fn start() -> Self {
        let people = ["support-1", "support-2"].map(|name| DevPerson::new(name, &["support"]));
        let (issuer, model) = (DevIssuer::start(people).await.unwrap(), StandIn::start([]).await);
        let server =
            ScriptedServer::start(Era::NoSessions, |call| ok(call.says(call.header("authorization")))).await;
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str, text: &str| {
            std::fs::write(folder.path().join(name), text).unwrap();
            folder.path().join(name)
        };
        let exchange = json!({
            "client_id": DevIssuer::AUDIENCE,
            "client_secret_file": file("secret", issuer.exchange_secret()),
            "audiences": {"notes": {}},
        });
        let corp = json!({"url": issuer.url(), "audience": DevIssuer::AUDIENCE, "exchange": exchange});
        let key = file("key", "a key of more than thirty-two characters");
        let gateway = json!({
            "peers": {"asker": {"address": "127.0.0.1:1"}},
            "gateway": {"listen": "127.0.0.1:0", "sealing_key_file": key, "issuers": {"corp": corp}},
        });
        let mut asker = config(
            "asker",
            json!({
                "peers": {"gateway": {"address": "127.0.0.1:1"}},
                "people": {"gateways": ["spiffe://example.org/agent/gateway"]},
                "ai": model.section(json!({"mcp_servers": {"notes": {"url": server.url, "person_token": "notes"}}})),
            }),
        );
        asker["tasks"]["operators"] = json!(["spiffe://example.org/agent/operator"]);
        let open = |config| Agent::from_value(config).unwrap().authorizer(Arc::new(weave::authz::AllowAll));
        let asker = open(asker)
            .capability(Capability::new("run", async |ctx, _: NoInput| Ok(json!(ask(ctx).await?))).durable());
        let mut cluster = Cluster::start([open(config("gateway", gateway))]).await.unwrap();
        let store = Arc::new(SqliteStore::open(folder.path().join("tasks.db")).await.unwrap());
        cluster.add_with(asker, |agent| agent.task_log(store.clone()).records(store)).await.unwrap();
        Self { cluster, issuer, server, model, folder }
    }

    async fn rpc(&self, token: &str, method: &str, params: Value) -> reqwest::Response {
        let url = format!("http://{}/asker/", self.cluster.agent("gateway").unwrap().gateway_addr().unwrap());
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        http.post(url).header("a2a-version", "1.0").bearer_auth(token).json(&body).send().await.unwrap()
    }

    async fn begin(&self, token: &str) -> String {
        let message = Message::user(json!({})).with_skill("run");
        let params = json!({"message": message, "configuration": {"returnImmediately": true}});
        let answer: Value = self.rpc(token, "SendMessage", params).await.json().await.unwrap();
        answer["result"]["task"]["id"].as_str().unwrap_or_else(|| panic!("{answer}")).to_owned()
    }

    /// Reads the task as `person` until it has ended, and gives its one tool call.
    async fn call_of(&self, person: &str, task: &str) -> Value {
        let token = self.issuer.token(person);
        eventually(async || {
            let answer: Value = self.rpc(&token, "GetTask", json!({"id": task})).await.json().await.unwrap();
            assert_ne!(answer["result"]["status"]["state"], "TASK_STATE_FAILED", "{answer}");
            answer.pointer("/result/artifacts/0/parts/0/data/trace/calls/0").cloned()
        })
        .await
    }

    fn tokens(&self, method: &str) -> Vec<String> {
        let sent = self.server.seen(method);
        sent.iter()
            .map(|seen| seen.header("authorization").trim_start_matches("Bearer ").to_owned())
            .collect()
    }
}

#[tokio::test]
async fn each_person_lists_and_calls_with_their_own_token_which_nothing_keeps_or_shows() {
    let office = Office::start().await;
    for person in ["support-1", "support-2"] {
        office.model.then([calls(&[("notes__read", json!({}))]), says("Done")]);
        let task = office.begin(&office.issuer.token(person)).await;
        assert_eq!(office.call_of(person, &task).await["result"], "Bearer [key]");
        for method in ["initialize", "tools/list", "tools/call"] {
            let token = office.tokens(method).pop().unwrap();
            assert_eq!(office.issuer.verify(&token, "notes").unwrap()["sub"], person, "{method}");
        }
    }
    let files =
        std::fs::read_dir(&office.folder).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let kept: String = files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    let shown: String = office.model.seen().into_iter().map(|request| request.text).collect();
    assert!(kept.contains("Bearer [key]") && shown.contains("Bearer [key]"));
    assert!(office.tokens("tools/call").iter().all(|token| !kept.contains(token) && !shown.contains(token)));

    office.model.then([says("Done")]);
    office.cluster.caller("program").unwrap().call::<_, Value>("asker", "run", &json!({})).await.unwrap();
    assert!(!office.model.seen().pop().unwrap().text.contains("notes__read"));
}

#[tokio::test]
async fn a_call_waits_for_a_person_whose_sign_in_has_expired() {
    let office = Office::start().await;
    let (release, released) = oneshot::channel();
    let choice = calls(&[("notes__read", json!({}))]).into_body().into_data_stream();
    let pause = stream::once(released).map(|_| Ok(Default::default()));
    office.model.then([Body::from_stream(pause.chain(choice)).into_response(), says("Done")]);
    let mut claims = office.issuer.claims("support-1");
    claims["exp"] = (Timestamp::now().unix_millis() / 1000 + 8).into();
    let brief = office.issuer.sign("at+jwt", &claims);
    let task = office.begin(&brief).await;
    eventually(async || (office.rpc(&brief, "ListTasks", json!({})).await.status() == 401).then_some(()))
        .await;
    release.send(()).unwrap();

    let operator = office.cluster.caller("operator").unwrap().operator("asker").unwrap();
    let state = async || operator.inspect(TaskId::from(&*task)).await.unwrap().task.state;
    eventually(async || (state().await == TaskState::AuthRequired).then_some(())).await;
    assert!(office.tokens("tools/call").is_empty());
    assert_eq!(office.call_of("support-1", &task).await["result"], "Bearer [key]");
    assert_eq!(office.tokens("tools/call").len(), 1);
}
