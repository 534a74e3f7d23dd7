//! `/_mcp` at the sidecar `guard` and at a gateway, before the agent `shop` and the server `notes`.

mod gateway;
mod pending;
mod protocol;
mod questions;
mod servers;
mod slow_store;
mod tools;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use weave::{agent::ApprovalDecision, authz::Rego, prelude::*};
use weave_dev::kit::Cluster;

use crate::{
    mcp_server::McpStandIn,
    rig::{config, eventually},
    sidecar::Sidecar,
};

const STATELESS: &str = "2026-07-28";

/// Both ends have it. The shop demands approval of `refund`, and the sidecar of `ship` and `erase`.
const POLICY: &str = r#"package test
allow if input.action != "burn"
deny contains "that page is closed" if input.arguments.page == "secrets"
deny contains "only for finance" if {
    input.action == "books"
    not "finance" in input.user.groups
}
deny contains "only for finance" if {
    input.action == "books"
    input.user == null
}
require_approval contains {"approvers": ["spiffe://example.org/user/*"]} if {
    [input.direction, input.action] in [["inbound", "refund"], ["outbound", "ship"], ["outbound", "erase"]]
}
"#;

type Effects = Arc<Mutex<Vec<String>>>;

struct Shop(Effects);

/// Notes that a task was stopped.
struct Stopped(Effects);

#[capabilities]
impl Shop {
    /// Says for whom it works.
    #[capability]
    async fn whoami(&self, ctx: Context) -> Result<Value> {
        let budget = ctx.budget_remaining().await?;
        Ok(json!({"chain": ctx.chain(), "caller": ctx.caller(), "user": ctx.user(), "budget": budget}))
    }

    #[capability]
    async fn refund(&self, _: Context, order: String) -> Result<String> {
        self.0.lock().push(format!("refund {order}"));
        Ok("refunded".into())
    }

    #[capability]
    async fn ship(&self, _: Context, order: String) -> Result<String> {
        self.0.lock().push(format!("ship {order}"));
        Ok("shipped".into())
    }

    #[capability]
    async fn greet(&self, ctx: Context, greeting: String) -> Result<String> {
        let _stopped = Stopped(self.0.clone());
        let first = ctx.ask("Your first name?").await?.text();
        let last = ctx.ask("And your last?").await?.text();
        Ok(format!("{greeting}, {first} {last}"))
    }

    #[capability]
    async fn slow(&self, ctx: Context, seconds: u64) -> Result<String> {
        let _stopped = Stopped(self.0.clone());
        self.0.lock().push("began".into());
        for note in ["one", "two"] {
            tokio::time::sleep(Duration::from_millis(500 * seconds)).await;
            ctx.progress(note).await?;
        }
        Ok("done".into())
    }

    #[capability]
    async fn books(&self, _: Context) -> Result<String> {
        Ok("balanced".into())
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.lock().push("stopped".into());
    }
}

fn agent(name: &str, sections: Value) -> Agent {
    let policy = Rego::builder().policy_source("policy.rego", POLICY).load().unwrap();
    Agent::from_value(config(name, sections)).unwrap().authorizer(Arc::new(policy))
}

fn shop(effects: &Effects) -> Agent {
    let people = json!({"gateways": ["spiffe://example.org/agent/gateway"]});
    agent("shop", json!({"people": people})).capabilities(Shop(effects.clone()))
}

fn peers() -> Value {
    json!({"shop": {"address": "127.0.0.1:1"}})
}

/// Has a person answer the one open request at `agent`.
async fn decide(cluster: &Cluster, agent: &str, decide: fn(String) -> ApprovalDecision) {
    let desk = cluster.caller("spiffe://example.org/user/approver").unwrap().approvals(agent).unwrap();
    let open =
        eventually(async || Some(desk.list("").await.unwrap().approvals).filter(|it| !it.is_empty())).await;
    assert_eq!(open.len(), 1, "{open:?}");
    desk.decide(decide(open[0].id.clone())).await.unwrap();
}

async fn until_done(effects: &Effects, effect: &str) {
    eventually(async || effects.lock().iter().any(|it| it == effect).then_some(())).await;
}

struct Egress {
    sidecar: Sidecar,
    notes: McpStandIn,
    effects: Effects,
}

impl Egress {
    async fn start() -> Self {
        let object = json!({"type": "object"});
        let read =
            json!({"type": "object", "properties": {"page": {"type": "string", "x-mcp-header": "Page"}}});
        let notes = McpStandIn::start(json!({"read.page": read, "erase": object, "burn": object})).await;
        let (sections, effects) =
            (json!({"ai": notes.added_to(json!({})), "peers": peers()}), Effects::default());
        Self { sidecar: Sidecar::start(POLICY, sections, vec![shop(&effects)]).await, notes, effects }
    }

    /// A client of 2026-07-28 within a new task of `caller`'s.
    async fn client(&self, caller: &str, path: &str) -> Mcp {
        Mcp::new(format!("{}{path}", self.sidecar.egress), self.sidecar.task(caller, Some(100)).await.token)
    }
}

/// Writes its own messages, so that a test sees each one.
#[derive(Clone)]
struct Mcp {
    http: reqwest::Client,
    url: String,
    token: String,
    capabilities: Value,
    /// Set for 2025-11-25.
    session: Option<String>,
}

impl Mcp {
    fn new(url: String, token: String) -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { http, url, token, capabilities: json!({}), session: None }
    }

    fn with_forms(mut self) -> Self {
        self.capabilities["elicitation"] = json!({});
        self
    }

    fn with_tasks(mut self) -> Self {
        self.capabilities["extensions"] = json!({"io.modelcontextprotocol/tasks": {}});
        self
    }

    async fn with_session(self) -> Self {
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": self.capabilities});
        let hello = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
        let answer = self.post().json(&hello).send().await.unwrap();
        Self { session: Some(answer.headers()["mcp-session-id"].to_str().unwrap().into()), ..self }
    }

    fn post(&self) -> RequestBuilder {
        let post = self.http.post(&self.url).bearer_auth(&self.token);
        let post = post.header("accept", "application/json, text/event-stream");
        self.session.iter().fold(post, |post, id| post.header("mcp-session-id", id))
    }

    fn request(&self, method: &str, mut params: Value) -> RequestBuilder {
        let mut post = self.post();
        if self.session.is_none() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = STATELESS.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
            let name = ["name", "taskId"].into_iter().find_map(|member| params.get(member)?.as_str());
            post = post.header("mcp-protocol-version", STATELESS).header("mcp-method", method);
            post = name.into_iter().fold(post, |post, name| post.header("mcp-name", name));
        }
        post.json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
    }

    /// The result, or else `{"error": ...}`.
    async fn ask(&self, method: &str, params: Value) -> Value {
        let mut answer: Value = self.request(method, params).send().await.unwrap().json().await.unwrap();
        if answer["error"].is_null() { answer["result"].take() } else { answer }
    }

    async fn call(&self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": name, "arguments": arguments})).await
    }

    async fn names(&self) -> Vec<String> {
        let listed = self.ask("tools/list", json!({})).await;
        let tools = listed["tools"].as_array().unwrap_or_else(|| panic!("{listed}"));
        let mut names: Vec<String> = tools.iter().map(|tool| tool["name"].as_str().unwrap().into()).collect();
        names.sort();
        names
    }

    async fn task_when(&self, id: &Value, status: &str) -> Value {
        eventually(async || {
            let task = self.ask("tasks/get", json!({"taskId": id})).await;
            assert!(["working", status].contains(&task["status"].as_str().unwrap_or_default()), "{task}");
            Some(task).filter(|task| task["status"] == status)
        })
        .await
    }

    /// Sends a message that gets no answer.
    async fn tell(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        assert_eq!(self.post().json(&message).send().await.unwrap().status(), 202);
    }
}

struct Events(Response, String);

impl Events {
    async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self(response, String::new())
    }

    async fn next(&mut self) -> Value {
        loop {
            match self.1.split_once("\n\n").map(|(event, rest)| (event.to_owned(), rest.to_owned())) {
                Some((event, rest)) => {
                    self.1 = rest;
                    if let Some((_, data)) = event.split_once("data: ") {
                        return data.parse().unwrap();
                    }
                }
                None => self.1 += str::from_utf8(&self.0.chunk().await.unwrap().unwrap()).unwrap(),
            }
        }
    }
}

fn input(value: impl Into<Value>) -> Value {
    json!({"input": value.into()})
}

#[track_caller]
fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

#[track_caller]
fn assert_pending(result: &Value) {
    assert!(result["isError"] == true && result["_meta"]["weave/pending"] == true, "{result}");
    assert!(text(result).starts_with("pending: ") && text(result).contains("Repeat this call"), "{result}");
}

fn accept(answer: &str) -> Value {
    json!({"action": "accept", "content": {"answer": answer}})
}
