//! Iron Book's Python packages. A recorder on loopback stands in for its hosted service.

use std::fs;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use weave::prelude::*;

use crate::harness::{Domain, Process, id, in_time};

const RESOURCE: &str = "llm://responses";
const TRIAGE: &str = "did:web:agents.identitymachines.com:triage";
const SUMMARIZER: &str = "did:web:agents.identitymachines.com:summarizer";

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn our_ironbook_client_sends_what_the_sdk_sends() {
    let mut scene = Scene::set().await;
    let peers = json!({"summarizer": {"address": scene.summarizer.local_addr()}});
    let config = scene.domain.config("triage", json!({"handoff": scene.handoff, "peers": peers}));
    let triage = Config::from_file(config).unwrap().outbound().await.unwrap();
    let call = triage.call::<_, String>("summarizer", "summarize", "the case");
    let call = call.handoff(RESOURCE, claims());
    assert_eq!(in_time(call.into_future()).await.unwrap(), "in short: the case");
    let ours = scene.ask(json!({"do": "recorded"})).await;

    for (did, action, role) in [(TRIAGE, "delegate", "requester"), (SUMMARIZER, "openai_infer", "executor")] {
        let token = scene.mint(did, action).await;
        let mut context = claims();
        context["role"] = role.into();
        context["requester_agent_did"] = TRIAGE.into();
        context["daily_budget_remaining_cents"] = 500.into();
        scene.ask(json!({"do": "decide", "did": did, "token": token, "context": context})).await;
    }
    let theirs = scene.ask(json!({"do": "recorded"})).await;
    assert_eq!(theirs.as_array().unwrap().len(), 6);
    assert_eq!(ours, theirs);
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn a_request_built_from_the_ironbook_extensions_constants_is_understood() {
    let mut scene = Scene::set().await;
    let token = scene.mint(TRIAGE, "delegate").await;
    scene.ask(json!({"do": "recorded"})).await;
    let message = json!({
        "kind": "message", "messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "the case"}],
    });
    let send = json!({
        "do": "send", "url": format!("https://{}/", scene.summarizer.local_addr()),
        "did": TRIAGE, "token": token, "context": claims(),
        "request": {"jsonrpc": "2.0", "id": "1", "method": "message/send", "params": {"message": message}},
    });

    let reply = scene.ask(send).await;
    assert_eq!(reply["body"]["result"]["artifacts"][0]["parts"][0]["text"], "in short: the case", "{reply}");
    assert_eq!(reply["echoed"], true);
    let asked = &scene.ask(json!({"do": "recorded"})).await[0];
    assert_eq!(asked["headers"][0], json!(["authorization", "Bearer token-to-delegate"]));
    assert_eq!(asked["body"]["agentDid"], TRIAGE);
    assert_eq!(asked["body"]["context"]["model"], claims()["model"]);
}

/// `ironbook_peer.py` as triage, and a summarizer that asks its recorder.
struct Scene {
    summarizer: RunningAgent,
    script: Process,
    handoff: Value,
    domain: Domain,
    _api_key: NamedTempFile,
}

impl Scene {
    async fn set() -> Self {
        let (domain, api_key) = (Domain::new(), NamedTempFile::new().unwrap());
        fs::write(&api_key, "test-key").unwrap();
        let mut script = Process::start(Process::python("ironbook_peer.py").args(domain.pem_files("triage")));
        let recorder = script.report().await["url"].as_str().unwrap().to_owned();
        let handoff = json!({"authority": "ironbook", "ironbook": {
            "base_url": recorder, "api_key_file": api_key.path(), "policy_id": "policy-1", "timeout_seconds": 10,
            "dids": {id("triage").as_str(): TRIAGE, id("summarizer").as_str(): SUMMARIZER},
        }});
        let sections = json!({"handoff": handoff, "server": {"host": "127.0.0.1", "port": 0}});
        let summarize =
            Capability::new("summarize", |_, text: String| async move { Ok(format!("in short: {text}")) });
        let summarizer = Agent::from_file(domain.config("summarizer", sections))
            .unwrap()
            .capability(summarize.handoff(Handoff::new("openai_infer", RESOURCE).daily_budget_cents(500)));
        Self { summarizer: summarizer.start().await.unwrap(), script, handoff, domain, _api_key: api_key }
    }

    async fn ask(&mut self, command: Value) -> Value {
        self.script.ask(command).await["result"].take()
    }

    async fn mint(&mut self, did: &str, action: &str) -> Value {
        self.ask(json!({"do": "mint", "did": did, "action": action, "resource": RESOURCE})).await
    }
}

fn claims() -> Value {
    json!({"model": "gemini-1.5-pro", "region": "US", "pii_detected": false, "estimated_cost_cents": 15})
}
