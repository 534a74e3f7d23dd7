//! The `handoff` and `message_signing` sections, and the hosted authority against a stand-in on loopback.

use std::sync::{Arc, Mutex};

use serde_json::{Map, Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};
use weave::{
    agent::{HostedAuthority, Outbound, SecretSource},
    prelude::*,
};

use crate::fixture::{Site, echo, id};

const KEY: &str = "key-of-the-organisation";
const RESOURCE: &str = "llm://responses";
/// A service that gives no verdict has denied nothing, so the caller may try again.
const UNDECIDED: &str = "could not be evaluated";
const ALLOW: &str = r#"{"allow": true}"#;

/// Issues any token, and answers a decision with a status line and a body, or with silence.
struct Service {
    url: String,
    decisions: Arc<Mutex<Vec<Value>>>,
    server: JoinHandle<()>,
}

type Answer = Option<(&'static str, String)>;

impl Service {
    async fn start(answer: Answer) -> Self {
        Self::answering([answer.clone(), answer]).await
    }

    /// With its answers about the requester and about the executor.
    async fn answering(answers: [Answer; 2]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let decisions = Arc::<Mutex<Vec<Value>>>::default();
        let seen = decisions.clone();
        let server = tokio::spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                tokio::spawn(Self::serve(BufReader::new(stream), answers.clone(), seen.clone()));
            }
        });
        Self { url, decisions, server }
    }

    async fn serve(mut stream: BufReader<TcpStream>, answers: [Answer; 2], seen: Arc<Mutex<Vec<Value>>>) {
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body).await.unwrap();

        let (status, body) = if head.starts_with("POST /policy/decision ") {
            let decision: Value = serde_json::from_slice(&body).unwrap();
            let [of_requester, of_executor] = answers;
            let answer = if decision["context"]["role"] == "executor" { of_executor } else { of_requester };
            seen.lock().unwrap().push(decision);
            let Some(answer) = answer else { return std::future::pending().await };
            answer
        } else {
            ("200 OK", json!({"vc": "credential", "access_token": "token", "allow": true}).to_string())
        };
        let headers = format!("location: /elsewhere\r\nconnection: close\r\ncontent-length: {}", body.len());
        stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await.ok();
    }

    fn section(&self, site: &Site, dids: &[(&str, &str)]) -> Value {
        let dids: Map<_, _> =
            dids.iter().map(|(name, did)| (id(name).to_string(), format!("did:web:{did}").into())).collect();
        json!({"authority": "ironbook", "ironbook": {
            "base_url": self.url, "api_key_file": site.write("api.key", format!("\u{feff}{KEY}\r\n")),
            "policy_id": "policy-1", "timeout_seconds": 2, "dids": dids,
        }})
    }

    /// A permissive executor that knows `triage`.
    async fn executor(&self, site: &Site) -> RunningAgent {
        let mut settings = site.settings("worker");
        settings["authorization"]["mode"] = "permissive".into();
        settings["handoff"] = self.section(site, &[("worker", "worker"), ("triage", "triage")]);
        let infer = echo().handoff(Handoff::new("openai_infer", RESOURCE));
        Agent::from_value(settings).unwrap().capability(infer).start().await.unwrap()
    }

    async fn requester(&self, site: &Site, name: &str, did: &str, worker: &RunningAgent) -> Outbound {
        let mut settings = site.settings(name);
        settings["peers"] = json!({"worker": {"address": worker.local_addr()}});
        settings["handoff"] = self.section(site, &[(name, did)]);
        Config::from_value(settings).unwrap().outbound().await.unwrap()
    }

    /// Asserts that a handoff of this cost from `triage` is refused, in words that hold `told`.
    async fn denial(&self, site: &Site, cents: u32, told: &str) -> CallError {
        let worker = self.executor(site).await;
        let triage = self.requester(site, "triage", "triage", &worker).await;
        let refusal = hand_off_costing(&triage, cents).await.unwrap_err();
        assert!(refusal.to_string().contains(told), "{refusal}");
        assert_eq!(matches!(refusal, CallError::Denied { .. }), told != UNDECIDED, "{refusal:?}");
        refusal
    }

    fn decided(&self) -> Vec<Value> {
        self.decisions.lock().unwrap().iter().map(|decision| decision["agentDid"].clone()).collect()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn hand_off(requester: &Outbound) -> Result<String, CallError> {
    hand_off_costing(requester, 0).await
}

async fn hand_off_costing(requester: &Outbound, cents: u32) -> Result<String, CallError> {
    let context = json!({
        "model": "gpt-4o-mini", "region": "EU", "data_classification": "public",
        "pii_detected": false, "estimated_cost_cents": cents,
    });
    requester.call("worker", "echo", "hello").handoff(RESOURCE, context).await
}

#[tokio::test]
async fn the_hosted_service_decides_for_the_did_of_the_peer_and_a_borrowed_one_is_refused() {
    let (site, service) = (Site::new(), Service::start(Some(("200 OK", ALLOW.into()))).await);
    let worker = service.executor(&site).await;
    for (name, did) in [("intern", "triage"), ("triage", "worker")] {
        let refusal = hand_off(&service.requester(&site, name, did, &worker).await).await.unwrap_err();
        assert!(matches!(refusal, CallError::Denied { .. }), "{refusal}");
    }
    assert_eq!(
        hand_off(&service.requester(&site, "triage", "triage", &worker).await).await.unwrap(),
        "hello"
    );
    assert_eq!(service.decided(), ["did:web:triage", "did:web:worker"]);
}

#[tokio::test]
async fn anything_but_a_plain_allow_from_the_hosted_service_refuses_and_the_key_stays_secret() {
    let answers = [
        (Some(("200 OK", r#"{"allow": false, "reason": "too little trust"}"#.into())), "too little trust"),
        (Some(("200 OK", "{}".into())), "denied"),
        (Some(("200 OK", r#"{"allow": "true"}"#.into())), UNDECIDED),
        (Some(("200 OK", "[true, null]".into())), UNDECIDED),
        (Some(("200 OK", format!("{ALLOW}{}", " ".repeat(256 << 10)))), UNDECIDED),
        (Some(("307 Temporary Redirect", ALLOW.into())), UNDECIDED),
        (Some(("401 Unauthorized", json!({"allow": true, "title": KEY}).to_string())), UNDECIDED),
        (None, UNDECIDED),
    ];
    for (answer, told) in answers {
        let (site, service) = (Site::new(), Service::start(answer).await);
        let refusal = service.denial(&site, 0, told).await;
        assert_eq!(service.decided(), ["did:web:triage"]);
        let audit = site.audit_records("worker/audit.jsonl");
        assert!(!format!("{refusal:?} {audit:?}").contains(KEY));
    }
}

#[tokio::test]
async fn an_allowed_requester_is_refused_unless_the_executor_is_allowed_too() {
    let denial = r#"{"allow": false, "reason": "the executor may not infer"}"#;
    for (answer, told) in [(Some(("200 OK", denial.into())), "the executor may not infer"), (None, UNDECIDED)]
    {
        let (site, service) =
            (Site::new(), Service::answering([Some(("200 OK", ALLOW.into())), answer]).await);
        service.denial(&site, 0, told).await;
        assert_eq!(service.decided(), ["did:web:triage", "did:web:worker"]);
    }
}

#[tokio::test]
async fn a_handoff_that_was_given_no_budget_refuses_any_cost() {
    let (site, service) = (Site::new(), Service::start(Some(("200 OK", ALLOW.into()))).await);
    service.denial(&site, 1, "over what is left today").await;
}

#[tokio::test]
#[ignore = "needs an Iron Book account; see docs/ironbook.md"]
async fn a_real_service_allows_a_handoff() {
    let ironbook: Value = serde_json::from_str(&std::env::var("WEAVE_TEST_IRONBOOK").unwrap()).unwrap();
    assert!(ironbook["base_url"].is_string(), "name the service in `base_url`");
    let site = Site::new();
    let (mut worker, mut triage) = (site.settings("worker"), site.settings("triage"));
    worker["handoff"] = json!({"authority": "ironbook", "ironbook": ironbook});
    triage["handoff"] = worker["handoff"].clone();
    let infer = echo().handoff(Handoff::new("openai_infer", RESOURCE));
    let worker = Agent::from_value(worker).unwrap().capability(infer).start().await.unwrap();
    triage["peers"] = json!({"worker": {"address": worker.local_addr()}});
    let triage = Config::from_value(triage).unwrap().outbound().await.unwrap();
    assert_eq!(hand_off(&triage).await.unwrap(), "hello");
}

#[test]
fn a_key_pasted_in_place_of_its_variable_is_not_shown() {
    let hosted = HostedAuthority::new("http://127.0.0.1:1", SecretSource::env(KEY)).unwrap();
    assert!(!format!("{hosted:?} {:?}", hosted.check().unwrap_err()).contains(KEY));
}

#[test]
fn settings_that_are_unsafe_or_would_have_no_effect_are_refused_by_key() {
    let site = Site::new();
    let hosted =
        |keys: &str| format!("handoff: {{authority: ironbook, ironbook: {{api_key_env: KEY, {keys}}}}}");
    let dids = |dids: &str| hosted(&format!("base_url: 'http://127.0.0.1:1', dids: {{{dids}}}"));
    let (worker, other) = (id("worker"), id("other"));
    let own_did = format!("handoff.ironbook.dids.{worker}");
    let cases = [
        ("handoff: {policy_files: [absent.rego]}".into(), "handoff.policy_files"),
        ("handoff: {policy_path: guard}".into(), "handoff.policy_path"),
        ("handoff: {ironbook: {api_key_env: KEY}}".into(), "handoff.ironbook"),
        ("handoff: {authority: ironbook}".into(), "handoff.ironbook"),
        ("handoff: {authority: ironbook, policy_files: [a.rego]}".into(), "handoff.policy_files"),
        (hosted("base_url: 'http://ironbook.invalid'"), "handoff.ironbook.base_url"),
        (dids(""), "handoff.ironbook.dids"),
        (dids(&format!("'{worker}': 'did:web:a/../b'")), &own_did),
        (dids(&format!("'{other}': 'did:web:a', '{worker}': 'did:web:a'")), &own_did),
        ("message_signing:\n  # secret_env: SECRET".into(), "message_signing"),
        ("message_signing: {secret_file: a, secret_env: B}".into(), "message_signing.secret_env"),
    ];
    for (sections, key) in cases {
        assert_eq!(site.refusal(&sections).key(), Some(key), "{sections}");
    }
}

#[tokio::test]
async fn configured_message_signing_needs_its_secret_signs_calls_and_refuses_unsigned_ones() {
    let site = Site::new();
    let signing = |name| {
        let mut settings = site.settings(name);
        settings["message_signing"] = json!({"secret_file": site.path("shared.key")});
        settings
    };
    let config = Config::from_value(signing("worker")).unwrap();
    let agent = || Agent::from_config(config.clone()).capability(echo());
    let warnings = config.check().unwrap();
    assert!(warnings[0].contains("`message_signing.secret_file`"), "{warnings:?}");
    assert_eq!(agent().start().await.unwrap_err().to_string(), warnings[0]);

    site.write("shared.key", "a secret of more than thirty-two bytes");
    let worker = agent().start().await.unwrap();
    let mut settings = signing("signer");
    settings["peers"] = json!({"worker": {"address": worker.local_addr()}});
    let signer = Config::from_value(settings).unwrap().outbound().await.unwrap();
    assert_eq!(signer.call::<_, String>("worker", "echo", "hello").await.unwrap(), "hello");
    site.client("plain", &worker).await.call::<_, String>("worker", "echo", "hello").await.unwrap_err();
}
