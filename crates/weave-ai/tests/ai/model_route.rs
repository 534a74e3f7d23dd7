//! `/_models` at a sidecar's egress.

pub(crate) mod clients;
mod failures;
mod money;

use axum::response::IntoResponse;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{
    demands::MODELS_WAIT,
    rig::OPEN,
    sidecar::{Running, Sidecar},
    stand_in::*,
};

const KEY: &str = "the-real-key-of-the-provider";
const CHAT: &str = "inhouse/chat/completions";
const POLICY: &str = r#"package test
allow if input.direction == "inbound"
allow if {
	input.action in {"inhouse/small", "claude/small", "google/small"}
	input.chain == ["spiffe://example.org/agent/ada"]
}
deny contains "no searching" if "web_search" in input.arguments.tools
deny contains "no secrets" if contains(input.communication.message_preview, "secret")
deny contains "too long" if {
	input.communication.message_preview == "brief"
	input.arguments.max_tokens > 100
}
"#;

/// A sidecar with a provider of each protocol, all at one stand-in, and a task of `ada`'s.
struct Setup {
    model: StandIn,
    sidecar: Sidecar,
    task: Running,
    _key: NamedTempFile,
}

impl Setup {
    async fn start(
        policy: &str,
        mut ai: Value,
        script: impl IntoIterator<Item = axum::response::Response>,
    ) -> Self {
        let (model, key) = (StandIn::start(script).await, NamedTempFile::new().unwrap());
        std::fs::write(&key, KEY).unwrap();
        for (name, protocol, path) in [
            ("inhouse", "openai", "/v1"),
            ("claude", "anthropic", "/v1"),
            ("google", "gemini", "/v1beta"),
            ("local", "ollama", ""),
        ] {
            let url = format!("{}{path}", model.origin);
            ai["providers"][name] =
                json!({"protocol": protocol, "base_url": url, "api_key_file": key.path()});
        }
        let sidecar = Sidecar::start(policy, json!({"ai": ai}), Vec::new()).await;
        Self { task: sidecar.task("ada", None).await, model, sidecar, _key: key }
    }

    fn request(&self, path: &str, body: impl ToString) -> RequestBuilder {
        self.sidecar.http.post(format!("{}/_models/{path}", self.sidecar.egress)).body(body.to_string())
    }

    async fn post(&self, path: &str, body: impl ToString) -> Response {
        self.request(path, body).bearer_auth(&self.task.token).send().await.unwrap()
    }
}

fn chat(text: &str, more: Value) -> Value {
    let mut request = json!({"model": "small", "messages": [{"role": "user", "content": text}]});
    request.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    request
}

fn hello() -> Value {
    chat("Hello", Value::Null)
}

#[track_caller]
fn assert_refused(response: Response, status: u16, words: &str) -> impl Future<Output = ()> {
    let place = std::panic::Location::caller();
    async move {
        let (given, body) = (response.status().as_u16(), response.text().await.unwrap());
        assert!(given == status && body.contains(words) && !body.contains(KEY), "{place}: {given} {body}");
    }
}

#[tokio::test]
async fn each_protocols_request_goes_on_unchanged_with_the_real_key_in_place_of_the_token() {
    let at = Setup::start(POLICY, json!({}), []).await;
    let of_gemini = r#"{"contents": [{"parts": [{"text": "Hi"}]}], "newFeature": 1.0}"#;
    let of_others = r#"{"zebra": 1e3, "model": "small", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}"#;
    for (path, header, body, line) in [
        (CHAT, "authorization", of_others, "POST /v1/chat/completions"),
        ("claude/v1/messages?beta=true", "x-api-key", of_others, "POST /v1/messages?beta=true"),
        ("claude/messages", "x-api-key", of_others, "POST /v1/messages"),
        (
            "google/v1beta/models/small:generateContent",
            "x-goog-api-key",
            of_gemini,
            "POST /v1beta/models/small:generateContent",
        ),
    ] {
        let headers = [("x-request-id", "7"), ("openai-organization", "ours"), ("set-cookie", "a=b")];
        at.model.then([(headers, format!(r#"{{"new": "{KEY}"}}"#)).into_response()]);
        let prefix = if header == "authorization" { "Bearer " } else { "" };
        let request = at.request(path, body).header(header, format!("{prefix}{}", at.task.token));
        let answer = request.header("anthropic-beta", "x").header("x-model", "large").send().await.unwrap();

        let passed = headers.map(|(name, _)| answer.headers().contains_key(name));
        assert_eq!(
            (answer.text().await.unwrap().as_str(), passed),
            (r#"{"new": "[key]"}"#, [true, false, false])
        );
        let seen = at.model.seen().pop().unwrap();
        assert_eq!((&*seen.line, &*seen.text), (line, body));
        assert_eq!(seen.headers[header], format!("{prefix}{KEY}"));
        assert!(seen.headers.contains_key("anthropic-beta") && !seen.headers.contains_key("x-model"));
        assert!(!format!("{:?}", seen.headers).contains(&at.task.token));
    }
    let audited = at.sidecar.audited("CallModel");
    assert_eq!(Vec::from_iter(audited.iter().map(|it| &it["decision"])), [&json!("allow"); 4]);
    assert!(!json!(audited).to_string().contains(KEY));
}

#[tokio::test]
async fn policy_sees_the_model_the_chain_the_question_the_limit_and_the_tools() {
    let at = Setup::start(POLICY, json!({}), [says("Hi")]).await;
    let parts =
        json!([{"role": "user", "content": [{"type": "text", "text": "a secret"}]}, {"role": "assistant"}]);
    for (path, request, reason) in [
        (CHAT, chat("Hello", json!({"model": "large"})), "denied"),
        (CHAT, chat("a secret", Value::Null), "no secrets"),
        (CHAT, chat("", json!({"messages": parts})), "no secrets"),
        (CHAT, chat("Hello", json!({"web_search_options": {}})), "no searching"),
        (CHAT, chat("brief", Value::Null), "too long"),
        (CHAT, chat("brief", json!({"max_tokens": -1})), "too long"),
        (CHAT, chat("brief", json!({"max_output_tokens": 60})), "too long"),
        (CHAT, chat("brief", json!({"max_tokens": 60, "n": 2})), "too long"),
        (CHAT, chat("brief", json!({"max_tokens": 60, "max_completion_tokens": 101})), "too long"),
        ("inhouse/responses", json!({"model": "small", "input": "a secret"}), "no secrets"),
        (
            "inhouse/responses",
            json!({"model": "small", "input": "Hi", "tools": [{"type": "web_search"}]}),
            "no searching",
        ),
        (
            "google/models/small:generateContent",
            json!({"contents": [{"parts": [{"text": "secret"}]}]}),
            "no secrets",
        ),
    ] {
        assert_refused(at.post(path, request).await, 403, reason).await;
    }
    let other = at.sidecar.task("eve", None).await;
    assert_refused(
        at.request(CHAT, hello()).bearer_auth(other.token).send().await.unwrap(),
        403,
        "decisionId",
    )
    .await;
    assert!(at.model.seen().is_empty());
    assert_eq!(at.post(CHAT, chat("brief", json!({"max_completion_tokens": 100}))).await.status(), 200);
}

#[tokio::test]
async fn a_request_cannot_name_another_model_than_the_one_that_is_judged() {
    let at = Setup::start(OPEN, json!({}), []).await;
    for (path, body) in [
        (CHAT, r#"{"model": "large", "model": "small"}"#),
        (CHAT, r#"{"model": "small", "\u006dodel": "large"}"#),
        (CHAT, r#"{"model": "small", "MODEL": "large"}"#),
        (CHAT, r#"{"Model": "small"}"#),
        (CHAT, r#"{"model": "small "}"#),
        (CHAT, r#"{"model": ["small"]}"#),
        (CHAT, r#"{"model": "small"} {"model": "large"}"#),
        (CHAT, r#"{"model": "small", "models": ["large"]}"#),
        (CHAT, r#"{"model": "small", "modelſ": ["large"]}"#),
        (CHAT, r#"{"model": "small", "MAX_TOKENS": 1}"#),
        (CHAT, "{}"),
        ("inhouse/chat/completions?model=large", r#"{"model": "small"}"#),
        ("inhouse/responses", r#"{"model": "small", "background": true}"#),
        ("claude/messages", r#"{"model": "small", "tools": [{"type": "advisor", "model": "large"}]}"#),
        ("google/models/small:generateContent", r#"{"model": "models/large"}"#),
        ("google/models/small:batchEmbedContents", r#"{"requests": [{"model": "models/large"}]}"#),
        ("google/models/small%2F..%2Flarge:generateContent", "{}"),
        ("google/models/small/large:generateContent", "{}"),
    ] {
        assert_eq!(at.post(path, body).await.status(), 400, "{path} {body}");
    }
    for path in [
        "inhouse/files",
        "inhouse/batches",
        "inhouse/messages",
        "claude/messages/batches",
        "openai/responses",
        "",
    ] {
        assert_refused(at.post(path, hello()).await, 404, "not_found_error").await;
    }
    assert!(at.model.seen().is_empty());
}

#[tokio::test]
async fn only_the_token_of_a_running_task_opens_the_route_and_a_cancel_ends_its_stream() {
    let at = Setup::start(OPEN, json!({}), [stalls_after(piece("Hel"))]).await;
    let (request, token) = (|| at.request(CHAT, hello()), &at.task.token);
    for (request, reason) in [
        (request(), "has no token"),
        (request().bearer_auth(format!("{token}x")), "not the token of a running task"),
        (request().bearer_auth(token).header("x-api-key", "other"), "two different tokens"),
        (request().bearer_auth(token).header("origin", "https://example.org"), "another origin"),
    ] {
        assert_refused(request.send().await.unwrap(), 403, reason).await;
    }
    assert!(at.model.seen().is_empty());

    let mut stream = request().bearer_auth("unused").header("x-weave-token", token).send().await.unwrap();
    assert_eq!(stream.chunk().await.unwrap().unwrap(), piece("Hel"));
    at.sidecar.client("ada").cancel_task(at.task.id.clone()).await.unwrap();
    assert_refused(at.post(CHAT, hello()).await, 403, "not the token of a running task").await;
    assert_refused(stream, 200, "stopped running").await;
}

#[tokio::test]
async fn a_call_that_needs_approval_is_pending_until_it_has_one_and_spends_it_once() {
    let at = Setup::start(MODELS_WAIT, json!({}), [says("Hi")]).await;
    assert_refused(at.post(CHAT, hello()).await, 409, "waits for approval").await;
    assert_eq!(at.sidecar.answer(true).await.action["text"], "Hello");
    assert!(at.model.seen().is_empty());

    let (one, other) = tokio::join!(at.post(CHAT, hello()), at.post(CHAT, hello()));
    let mut statuses = [one.status().as_u16(), other.status().as_u16()];
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409]);
    at.sidecar.answer(false).await;
    assert_refused(at.post(CHAT, hello()).await, 403, "was rejected").await;
    assert_eq!(at.model.seen().len(), 1);
}

#[tokio::test]
async fn an_approval_serves_no_request_that_differs_where_approvers_do_not_look() {
    let at = Setup::start(MODELS_WAIT, json!({}), [says("Hi")]).await;
    let after = |earlier: &str| {
        let turns = json!([{"role": "user", "content": earlier}, {"role": "user", "content": "Yes"}]);
        chat("", json!({"messages": turns}))
    };
    assert_eq!(at.post(CHAT, after("The weather")).await.status(), 409);
    at.sidecar.answer(true).await;
    assert_eq!(at.post(CHAT, after("The payroll")).await.status(), 409);
    assert_eq!(at.post(CHAT, after("The weather")).await.status(), 200);
}

#[tokio::test]
async fn a_sidecar_refuses_the_settings_that_only_a_capability_has() {
    let sections =
        json!({"sidecar": {"upstream": "http://127.0.0.1:1", "egress": "127.0.0.1:0"}, "ai": {"retries": 1}});
    let problem = weave::Config::from_value(crate::rig::config("guard", sections)).unwrap_err().to_string();
    assert!(problem.contains("ai.retries") && problem.contains("in a sidecar"), "{problem}");
}
