use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use weave_authz::{AuditLevel, AuditLog, Authorizer, Enforcer, Mode, Opa, Outcome, ServerAccess};

use crate::fixtures::{PATIENCE, call};

const ALLOW: &str = r#"{"result": {"allow": true}}"#;

/// Each request's method and target, and its body.
type Requests = Arc<Mutex<Vec<(String, Bytes)>>>;

/// Gives one reply to every request, and points any redirect at itself.
async fn replying(status: u16, reply: impl Into<Bytes>) -> (String, Requests) {
    let reply = reply.into();
    answering(move |_| (status, reply.clone())).await
}

/// `answer` gets the request's path.
async fn answering(
    answer: impl Fn(&str) -> (u16, Bytes) + Clone + Send + Sync + 'static,
) -> (String, Requests) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let requests = Requests::default();
    let seen = Arc::clone(&requests);
    let service = service_fn(move |request: Request<Incoming>| {
        let ((status, reply), seen) = (answer(request.uri().path()), Arc::clone(&seen));
        async move {
            let target = format!("{} {}", request.method(), request.uri());
            let body = request.collect().await.unwrap().to_bytes();
            seen.lock().push((target, body));
            let response = Response::builder().status(status).header("location", "/elsewhere");
            Ok::<_, Infallible>(response.body(Full::new(reply)).unwrap())
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    (endpoint, requests)
}

fn client(endpoint: &str) -> Opa {
    Opa::builder(endpoint).timeout(PATIENCE).build().unwrap()
}

#[tokio::test]
async fn one_request_asks_for_the_whole_package_even_if_the_path_names_allow() {
    let (endpoint, requests) = replying(200, r#"{"result": {"allow": true, "deny": ["no"]}}"#).await;
    let opa = Opa::builder(format!("{endpoint}/prefix/")).package("a/b/allow").build().unwrap();
    let input = call();
    let verdict = opa.decide(&input).await;
    assert_eq!((verdict.outcome(), verdict.reason()), (Outcome::Denied, Some("no")));
    assert_eq!(opa.health().await, Ok(()));

    let [(decision, body), (health, _)] = &requests.lock().clone()[..] else { panic!("not two requests") };
    assert_eq!(decision, "POST /prefix/v1/data/a/b?strict-builtin-errors=true");
    assert_eq!(serde_json::from_slice::<Value>(body).unwrap(), json!({"input": input}));
    assert_eq!(health, "GET /prefix/health?bundles");
}

#[tokio::test]
async fn an_empty_reply_is_undefined_and_a_strange_one_is_failed() {
    let oversized = json!({"result": {"allow": true, "padding": "x".repeat(2 << 20)}}).to_string();
    let table = [
        (200, ALLOW, Outcome::Allow),
        (200, "{}", Outcome::Undefined),
        (200, r#"{"result": {}}"#, Outcome::Undefined),
        (200, r#"{"result": true}"#, Outcome::Failed),
        (200, "<html>", Outcome::Failed),
        (200, &oversized, Outcome::Failed),
        (401, ALLOW, Outcome::Failed),
        (500, r#"{"errors": []}"#, Outcome::Failed),
        (503, "", Outcome::Failed),
    ];
    for (status, reply, outcome) in table {
        let (endpoint, _) = replying(status, reply.to_owned()).await;
        let opa = client(&endpoint);
        assert_eq!(opa.decide(&call()).await.outcome(), outcome, "{status} {reply:.40}");
        if status != 200 {
            assert!(opa.health().await.is_err());
        }
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (endpoint, requests) = replying(307, ALLOW).await;
    assert_eq!(client(&endpoint).decide(&call()).await.outcome(), Outcome::Failed);
    assert_eq!(requests.lock().len(), 1);
}

#[tokio::test]
async fn a_refused_connection_is_unavailable_and_shows_no_password() {
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let opa = client(&format!("http://user:secret@{}", not_listening.local_addr().unwrap()));
    let verdict = opa.decide(&call()).await;
    assert_eq!(verdict.outcome(), Outcome::Unavailable);
    let shown = format!("{verdict:?} {opa:?} {}", opa.health().await.unwrap_err());
    assert!(!shown.contains("secret"), "{shown}");
}

#[tokio::test]
async fn a_server_that_stalls_or_hangs_up_is_failed_and_not_unavailable() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let impatient = Opa::builder(&endpoint).timeout(Duration::from_millis(50)).build().unwrap();
    assert_eq!(impatient.decide(&call()).await.outcome(), Outcome::Failed);

    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    assert_eq!(client(&endpoint).decide(&call()).await.outcome(), Outcome::Failed);
}

#[test]
fn unusable_settings_are_refused() {
    let good = Opa::builder("http://127.0.0.1:8181");
    let bad = [
        Opa::builder("localhost:8181"),
        Opa::builder("http://opa.example")
            .access(ServerAccess::default().bearer_token(|| Ok("token".into()))),
        Opa::builder("http://127.0.0.1:8181/?x=1"),
        good.clone().package("a?b"),
        good.clone().timeout(Duration::ZERO),
        good.clone().recheck_interval(Duration::ZERO),
    ];
    assert!(good.build().is_ok());
    assert!(bad.into_iter().all(|settings| settings.build().is_err()));
}

#[tokio::test]
async fn only_an_answer_of_the_policys_is_a_denial_and_only_an_outage_is_transient() {
    for (status, reply, expected) in [
        (200, r#"{"result": {"allow": false}}"#, (true, false)),
        (200, r#"{"result": {}}"#, (true, false)),
        (200, "{}", (false, false)),
        (500, r#"{"errors": []}"#, (false, false)),
        (503, "", (false, true)),
    ] {
        let (endpoint, _) = replying(status, reply).await;
        let enforcer = Enforcer::new(Arc::new(client(&endpoint)), Mode::Strict, AuditLog::off());
        let refusal = enforcer.check(&call(), AuditLevel::Info).await.unwrap_err();
        assert_eq!((refusal.is_denial(), refusal.is_transient()), expected, "{status} {reply}");
    }
}

#[tokio::test]
async fn rules_that_are_asked_singly_count_only_if_they_are_of_one_revision() {
    let of = |revision: &str| json!({"bundles": {"main": {"revision": revision}}});
    for (of_allow, of_others, root, outcome) in [
        (of("1"), of("1"), "", Outcome::Allow),
        (of("1"), of("1"), "other", Outcome::Failed),
        (of("1"), of("2"), "", Outcome::Failed),
        (of("1"), json!({}), "", Outcome::Failed),
        (of(""), of(""), "", Outcome::Failed),
        (json!({}), json!({}), "", Outcome::Failed),
    ] {
        let case = format!("{of_allow} {of_others} {root:?}");
        let manifests = json!({"main": {"manifest": {"roots": [root]}}});
        let answer = move |path: &str| match path.rsplit('/').next().unwrap() {
            "authz" | "reason" => (500, r#"{"errors": []}"#.into()),
            "allow" => (200, json!({"result": true, "provenance": of_allow}).to_string().into()),
            "bundles" => (200, json!({"result": manifests, "provenance": of_allow}).to_string().into()),
            _ => (200, json!({"provenance": of_others}).to_string().into()),
        };
        let (endpoint, _) = answering(answer).await;
        assert_eq!(client(&endpoint).decide(&call()).await.outcome(), outcome, "{case}");
    }
}

#[tokio::test]
async fn demands_come_with_the_package_and_a_malformed_one_fails_the_decision() {
    let demand = json!({"approvers": ["group:corp/finance"], "quorum": 2});
    for (rule, outcome, count) in [(json!([demand]), Outcome::Allow, 1), (demand, Outcome::Failed, 0)] {
        let reply = json!({"result": {"allow": true, "require_approval": rule}}).to_string();
        let opa = client(&replying(200, reply).await.0);
        let verdict = opa.decide(&call()).await;
        assert_eq!((verdict.outcome(), verdict.demands().len()), (outcome, count));
        let read = opa.evaluate(&json!({"operation": "GetTask"})).await;
        assert_eq!((read.outcome(), read.demands().len()), (Outcome::Allow, 0));
    }
}
