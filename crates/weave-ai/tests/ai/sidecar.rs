//! The sidecar `guard`, whose upstream keeps each task working and hands the task's token to the test.

use std::sync::Arc;

use axum::{
    Json, Router,
    routing::{get, post},
};
use http::HeaderMap;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc},
};
use tokio_util::task::AbortOnDropHandle;
use weave::{
    a2a::{Client, TaskId},
    agent::{ApprovalDecision, ApprovalRequest, sidecar::SidecarAgent},
    authz::Rego,
    prelude::*,
};
use weave_dev::kit::Cluster;

use crate::rig::{PATIENCE, config, eventually};

pub(crate) struct Sidecar {
    pub(crate) cluster: Cluster,
    /// `http://ADDRESS`.
    pub(crate) egress: String,
    pub(crate) http: reqwest::Client,
    tokens: Mutex<mpsc::UnboundedReceiver<String>>,
    _upstream: AbortOnDropHandle<()>,
}

pub(crate) struct Running {
    pub(crate) id: TaskId,
    pub(crate) token: String,
}

impl Sidecar {
    /// `sections` are those of its config, such as `ai`. `peers` start beside it.
    pub(crate) async fn start(policy: &str, sections: Value, peers: Vec<Agent>) -> Self {
        Self::start_with(policy, sections, peers, |guard| guard).await
    }

    /// `adjust` has the last word on the sidecar.
    pub(crate) async fn start_with(
        policy: &str,
        mut sections: Value,
        peers: Vec<Agent>,
        adjust: impl FnOnce(Agent) -> Agent,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, tokens) = mpsc::unbounded_channel();
        let routes = upstream(&url, sender);
        let serving = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });

        sections["sidecar"]["upstream"] = url.into();
        sections["sidecar"]["egress"] = "127.0.0.1:0".into();
        let policy = Rego::builder().policy_source("policy.rego", policy).load().unwrap();
        let guard = Agent::from_value(config("guard", sections)).unwrap().authorizer(Arc::new(policy));
        let mut cluster = Cluster::start(peers).await.unwrap();
        cluster.add_with(guard, adjust).await.unwrap();
        Self {
            egress: format!("http://{}", cluster.agent("guard").unwrap().egress_addr().unwrap()),
            http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            tokens: tokens.into(),
            _upstream: AbortOnDropHandle::new(serving),
            cluster,
        }
    }

    pub(crate) fn client(&self, caller: &str) -> Client {
        self.cluster.caller(caller).unwrap().client("guard").unwrap()
    }

    /// Starts a task of `caller`'s, with that many cents if any.
    pub(crate) async fn task(&self, caller: &str, budget: Option<u64>) -> Running {
        let call = self.cluster.caller(caller).unwrap().call::<_, Value>("guard", "work", "Go");
        let started = budget.into_iter().fold(call, |call, cents| call.budget(cents)).detach().await.unwrap();
        let token = tokio::time::timeout(PATIENCE, self.tokens.lock().await.recv()).await.unwrap().unwrap();
        Running { id: started.task_id, token }
    }

    /// Waits for a request, and has a person approve or reject it.
    pub(crate) async fn answer(&self, approves: bool) -> ApprovalRequest {
        let person = self.cluster.caller("spiffe://example.org/user/approver").unwrap();
        let desk = person.approvals("guard").unwrap();
        let request = eventually(async || desk.list("").await.unwrap().approvals.pop()).await;
        let decide = if approves { ApprovalDecision::approve } else { ApprovalDecision::reject };
        desk.decide(decide(&request.id)).await.unwrap();
        request
    }

    /// The audit records of that operation.
    pub(crate) fn audited(&self, operation: &str) -> Vec<Value> {
        self.cluster.audit("guard").unwrap().into_iter().filter(|it| it["operation"] == operation).collect()
    }
}

fn upstream(url: &str, tokens: mpsc::UnboundedSender<String>) -> Router {
    let card = json!({
        "name": "upstream", "description": "Works", "version": "1", "capabilities": {},
        "supportedInterfaces": [{"url": format!("{url}/"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "work", "name": "work", "description": "Works", "tags": ["work"]}],
    });
    let answer = move |headers: HeaderMap, Json(request): Json<Value>| async move {
        let task = |id: &Value, state: &str| json!({"id": id, "contextId": id, "status": {"state": state}});
        let result = match request["method"].as_str().unwrap() {
            "SendMessage" => {
                tokens.send(headers["x-weave-token"].to_str().unwrap().to_owned()).unwrap();
                json!({"task": task(&request["params"]["message"]["messageId"], "TASK_STATE_WORKING")})
            }
            "CancelTask" => task(&request["params"]["id"], "TASK_STATE_CANCELED"),
            _ => task(&request["params"]["id"], "TASK_STATE_WORKING"),
        };
        Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
    };
    Router::new().route("/.well-known/agent-card.json", get(Json(card))).route("/", post(answer))
}
