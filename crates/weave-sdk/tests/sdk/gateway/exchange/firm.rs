//! A gateway that exchanges tokens, `front`, `back`, and the outside service that both may call.

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::sync::watch;
use weave::{
    a2a::{TaskId, TaskState},
    agent::Outbound,
    client::plain_http,
    prelude::*,
};
use weave_dev::{DevIssuer, DevPerson};

use super::calendar::Calendar;
use crate::{
    fixture::{Site, id},
    gateway::{Office, send},
};

const KEY: &str = "a key of more than thirty-two characters";

/// Nobody may have `payroll`, and `back` decides for itself that it has no use for `wiki`.
const POLICY: &str = r#"
package weave.authz

allow if input.operation != "ExchangeToken"

allow if {
    input.user.issuer == "corp"
    input.chain[0] == "spiffe://example.org/agent/gateway"
    input.source_agent.name in {"front", "back"}
    not is_closed
}

is_closed if {
    input.direction == "inbound"
    input.action == "payroll"
}

is_closed if {
    input.direction == "outbound"
    input.action == "wiki"
}
"#;

pub(super) struct Firm {
    pub(super) office: Office,
    pub(super) calendar: Calendar,
    /// A task with `waits` in its input goes on once this is true.
    pub(super) gate: watch::Sender<bool>,
    /// The gateway's.
    pub(super) settings: Value,
}

/// Calls `to` with `input`, and gives the error too.
fn caller(name: &str, gate: &watch::Sender<bool>) -> Capability {
    let gate = gate.subscribe();
    Capability::new(name, move |ctx: Context, order: Value| {
        let mut gate = gate.clone();
        async move {
            gate.wait_for(|is_open| *is_open || order["waits"] != true).await.unwrap();
            let mut outcome = Value::Null;
            for _ in 0..order["times"].as_u64().unwrap_or(1) {
                let (to, skill) = (order["to"].as_str().unwrap(), order["skill"].as_str().unwrap_or("pass"));
                let mut call = ctx.call::<_, Value>(to, skill, &order["input"]);
                if order["narrows"] == true {
                    call = call.only(["book"]);
                }
                outcome = call.await.unwrap_or_else(|error| json!({"error": error.to_string()}));
            }
            Ok(outcome)
        }
    })
}

/// The input of `pass` for a call of the outside service under that peer's name.
pub(super) fn book(peer: &str) -> Value {
    json!({"to": peer, "skill": "book", "input": {}})
}

impl Firm {
    pub(super) async fn new() -> Self {
        Self::with(|_, _| {}).await
    }

    /// `adjust` is given each agent's name and settings.
    pub(super) async fn with(adjust: impl Fn(&str, &mut Value)) -> Self {
        let people = ["support-1", "support-2"].map(|name| DevPerson::new(name, &["support"]));
        let (issuer, site, gate) =
            (DevIssuer::start(people).await.unwrap(), Site::new(), watch::Sender::new(false));
        let calendar = Calendar::start(&site).await;
        let address = free_address();
        let policy = site.write("policy.rego", POLICY);
        let settings = |name: &str, more: Value| {
            let mut settings = site.settings(name);
            settings["authorization"] =
                json!({"policy_files": [policy], "audit": {"include_arguments": true}});
            settings["tasks"] = json!({"operators": [id("operator")]});
            settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            adjust(name, &mut settings);
            settings
        };
        let start = async |name, mut peers: Value| {
            peers["gateway"] = json!({"address": address});
            for audience in ["calendar", "payroll", "wiki", "unlisted"] {
                peers[audience] = calendar.peer(audience);
            }
            let settings = settings(name, json!({"people": {"gateways": [id("gateway")]}, "peers": peers}));
            let agent = Agent::from_value(settings).unwrap().capability(caller("pass", &gate).durable());
            // A durable task would try for a while to reach an agent that is away.
            agent.capability(caller("pass_at_once", &gate)).start().await.unwrap()
        };
        let back = start("back", json!({})).await;
        let front = start("front", json!({"back": {"address": back.local_addr()}})).await;

        let exchange = json!({
            "client_id": DevIssuer::AUDIENCE,
            "client_secret_file": site.write("client-secret", issuer.exchange_secret()),
            "audiences": {"calendar": {"scopes": ["read", "book"]}, "payroll": {}, "wiki": null},
        });
        let corp = json!({"url": issuer.url(), "audience": DevIssuer::AUDIENCE, "client_id": DevIssuer::CLIENT_ID, "exchange": exchange});
        let sections = json!({
            "server": {"host": "127.0.0.1", "port": address.port()},
            "peers": {"front": {"address": front.local_addr()}},
            "gateway": {"listen": "127.0.0.1:0", "sealing_key_file": site.write("key", KEY), "issuers": {"corp": corp}},
        });
        let settings = settings("gateway", sections);
        let gateway = Agent::from_value(settings.clone()).unwrap().start().await.unwrap();
        let http = plain_http::client(false).build().unwrap();
        Self { office: Office { site, issuer, gateway, front, _back: back, http }, calendar, gate, settings }
    }

    /// Starts the gateway again at its address, with its own store or on `records`.
    pub(super) async fn restart(&mut self, records: Option<Arc<dyn weave::tasks::Records>>) {
        self.office.gateway.stop().await;
        // Its files stay locked for as long as it exists.
        let stand_in = Agent::from_value(self.office.site.settings("stand-in")).unwrap();
        self.office.gateway = stand_in.start().await.unwrap();
        let gateway = Agent::from_value(self.settings.clone()).unwrap();
        self.office.gateway = records.into_iter().fold(gateway, Agent::records).start().await.unwrap();
    }

    /// Starts a task at `front` that waits at the gate before its call.
    pub(super) async fn begin(&self, token: &str, mut order: Value) -> Value {
        order["waits"] = true.into();
        let mut params = send("pass", order);
        params["configuration"] = json!({"returnImmediately": true});
        self.office.rpc(token, "SendMessage", params).await["result"]["task"]["id"].clone()
    }

    /// Waits until a task at `front` is in `state`. It asks as an operator, so the person does not return.
    pub(super) async fn until(&self, task: &Value, state: TaskState) {
        let operator = self.outbound("operator").await.operator("front").unwrap();
        let task = TaskId::from(task.as_str().unwrap());
        eventually(async || {
            (operator.inspect(task.clone()).await.unwrap().task.state == state).then_some(())
        })
        .await;
    }

    /// Reads a task as its person until it has completed.
    pub(super) async fn output(&self, token: &str, task: &Value) -> Value {
        eventually(async || {
            let task = &self.office.rpc(token, "GetTask", json!({"id": task})).await["result"];
            assert_ne!(task["status"]["state"], "TASK_STATE_FAILED", "{task}");
            let is_done = task["status"]["state"] == "TASK_STATE_COMPLETED";
            is_done.then(|| task["artifacts"][0]["parts"][0]["data"].clone())
        })
        .await
    }

    /// A client with the identity of `name`, and no policy of its own in the way.
    pub(super) async fn outbound(&self, name: &str) -> Outbound {
        let Office { site, gateway, front, .. } = &self.office;
        let mut settings = site.settings(name);
        settings["agent"]["data_dir"] = json!(site.path(&TaskId::generate().to_string()));
        settings["peers"] =
            json!({"gateway": {"address": gateway.local_addr()}, "front": {"address": front.local_addr()}});
        settings["peers"].as_object_mut().unwrap().remove(name);
        Config::from_value(settings).unwrap().outbound().await.unwrap()
    }

    /// What `agent` has decided about exchanges.
    pub(super) fn exchanges_at(&self, agent: &str) -> Vec<Value> {
        let records = self.office.site.audit_records(&format!("{agent}/audit.jsonl"));
        records.into_iter().filter(|record| record["operation"] == "ExchangeToken").collect()
    }
}

/// For a port that must be known before its server starts.
pub(super) fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

pub(super) async fn eventually<T>(mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let asking = async {
        loop {
            match ask().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(90), asking).await.expect("it never came")
}
