//! A Python agent that holds no key, and reaches its tools, its model and an outside service through its sidecar.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{
    APPROVERS, claims,
    company::{Company, entries, log},
    files_under, post,
};
use crate::harness::{Domain, Keycloak, Process, eventually, free_address, id, output};

const MODEL_KEY: &str = "the-key-of-the-model";
const ORDERS_KEY: &str = "the-key-of-the-orders";

type Prompts = Arc<Mutex<Vec<Value>>>;

/// The agent and what it uses.
pub(super) struct Assistant {
    /// Of its sidecar's config.
    pub(super) sections: Value,
    agent: Process,
    prompts: Prompts,
    ledger: PathBuf,
    calendar: String,
    _services: [Process; 2],
    _model: AbortOnDropHandle<()>,
}

impl Assistant {
    pub(super) async fn start(domain: &Domain, keycloak: &Keycloak) -> Self {
        let (egress, ledger) = (free_address(), domain.folder().join("services.jsonl"));
        let mut services = [["orders", ORDERS_KEY], ["calendar", &keycloak.url]].map(|arguments| {
            let mut service = Process::python("tools/services.py");
            Process::start_logged(service.arg(&ledger).args(arguments), &log(domain, arguments[0]))
        });
        let mut agent = Process::python("tools/assistant.py");
        let own = Vec::from_iter(
            agent.get_envs().flat_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
        );
        agent.env_clear().envs(own).arg(format!("http://{egress}"));
        let mut agent = Process::start_logged(&mut agent, &log(domain, "assistant-python"));
        let url = async |process: &mut Process| {
            format!("http://{}", process.report().await["address"].as_str().unwrap())
        };
        let [orders, calendar] = [url(&mut services[0]).await + "/mcp", url(&mut services[1]).await + "/mcp"];

        let (listener, prompts) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Prompts::default());
        let model_url = format!("http://{}/v1", listener.local_addr().unwrap());
        let routes =
            Router::new().route("/v1/chat/completions", routing::post(complete)).with_state(prompts.clone());
        let model = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });

        fs::write(domain.folder().join("model.key"), MODEL_KEY).unwrap();
        fs::write(domain.folder().join("orders.key"), ORDERS_KEY).unwrap();
        let sections = json!({
            "sidecar": {"upstream": url(&mut agent).await, "egress": egress},
            "ai": {
                "providers": {"inhouse": {"base_url": model_url, "api_key_file": "model.key"}},
                "mcp_servers": {
                    "orders": {"url": orders, "bearer_token_file": "orders.key"},
                    "calendar": {"url": calendar, "person_token": "calendar"},
                },
            },
        });
        Self {
            sections,
            agent,
            prompts,
            ledger,
            calendar,
            _services: services,
            _model: AbortOnDropHandle::new(model),
        }
    }

    fn tools_run(&self) -> Vec<Value> {
        entries(&self.ledger).iter().map(|entry| entry["tool"].clone()).collect()
    }
}

async fn complete(
    State(prompts): State<Prompts>,
    headers: HeaderMap,
    body: String,
) -> Result<Json<Value>, StatusCode> {
    if headers["authorization"] != format!("Bearer {MODEL_KEY}") {
        return Err(StatusCode::UNAUTHORIZED);
    }
    prompts.lock().unwrap().push(body.parse::<Value>().unwrap()["messages"][0]["content"].take());
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": "Cancel it."}, "finish_reason": "stop"});
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12});
    Ok(Json(
        json!({"id": "1", "object": "chat.completion", "created": 1, "model": "small", "choices": [choice], "usage": usage}),
    ))
}

pub(super) async fn an_agent_with_no_key_uses_tools_a_model_and_its_persons_calendar(company: &mut Company) {
    let (person, approver) =
        (company.access_token("requester").await, company.access_token(APPROVERS[0]).await);
    let message = json!({"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "B-7"}]});
    let send = json!({"message": message, "configuration": {"returnImmediately": true}});
    let task = json!({"id": ask(company, &person, "SendMessage", send).await["task"]["id"]});

    // The agent is told that the call is pending, and repeats it. The approval serves one call, so the next asks again.
    assert_eq!(company.assistant.agent.report().await["pending"], "cancel_order");
    assert_eq!(company.assistant.tools_run(), ["read_order"]);
    let mut answered = Vec::new();
    for decision in ["approved", "rejected"] {
        let open = async || ask(company, &approver, "ListApprovals", json!({})).await["approvals"].take();
        let requests = eventually(async || Some(open().await).filter(|open| open[0].is_object())).await;
        let [request] = requests.as_array().unwrap().as_slice() else { panic!("{requests}") };
        assert!(request.to_string().contains("B-7") && !answered.contains(&request["id"]), "{request}");
        ask(company, &approver, "DecideApproval", json!({"id": request["id"], "decision": decision})).await;
        answered.push(request["id"].clone());
    }

    let is_open = |task: &Value| {
        ["TASK_STATE_WORKING", "TASK_STATE_AUTH_REQUIRED"].iter().any(|it| task["status"]["state"] == *it)
    };
    let ended = eventually(async || {
        Some(ask(company, &person, "GetTask", task.clone()).await).filter(|it| !is_open(it))
    });
    let steps: Value = output(&ended.await)["text"].as_str().unwrap().parse().unwrap();
    let (assistant, step) = (&company.assistant, |name: &str| steps[name].as_str().unwrap());
    assert_eq!(steps["offered"], json!(["cancel_order", "read_order"]));
    assert_eq!(*assistant.prompts.lock().unwrap(), ["B-7 is a lamp that arrived broken"]);
    assert_eq!((step("advice"), step("canceled")), ("Cancel it.", "B-7 is canceled"));
    assert!(
        step("deleted").starts_with("error") && step("deleted").contains("orders are never deleted"),
        "{steps}"
    );
    assert!(
        step("canceled again").starts_with("error") && step("canceled again").contains("rejected"),
        "{steps}"
    );
    assert_eq!(assistant.tools_run(), ["read_order", "cancel_order", "book"]);

    // The calendar has checked Keycloak's signature and its own audience. The token that it quotes is masked.
    let booking = entries(&assistant.ledger).pop().unwrap();
    assert_eq!((&booking["subject"], &booking["client"]), (&claims(&person)["sub"], &json!("weave")));
    assert_eq!(step("booked"), "booked with [key]");
    let exchanged = company.keycloak.issued().into_iter().filter(|token| claims(token)["azp"] == "weave");
    let [exchanged] = Vec::from_iter(exchanged).try_into().unwrap();
    assert_eq!(claims(&exchanged)["aud"], "calendar");

    // Each of the two tokens is good in one place only.
    let at_gateway = post(company, &exchanged, "assistant", "ListTasks", json!({})).await;
    let at_calendar = reqwest::Client::builder().no_proxy().build().unwrap().post(&assistant.calendar);
    let at_calendar = at_calendar.bearer_auth(&person).send().await.unwrap();
    assert_eq!([at_gateway.status(), at_calendar.status()], [StatusCode::UNAUTHORIZED; 2]);

    let audit =
        files_under(company.domain.folder()).into_iter().find(|path| path.ends_with("gateway/audit.jsonl"));
    let record =
        entries(&audit.unwrap()).into_iter().find(|record| record["operation"] == "ExchangeToken").unwrap();
    assert_eq!(
        json!([record["caller_id"], record["action"], record["user"]["email"], record["decision"]]),
        json!([id("assistant"), "calendar", "requester@example.org", "allow"])
    );
}

async fn ask(company: &Company, token: &str, method: &str, params: Value) -> Value {
    let mut answer: Value = post(company, token, "assistant", method, params).await.json().await.unwrap();
    assert!(answer["error"].is_null(), "{method}: {answer}");
    answer["result"].take()
}
