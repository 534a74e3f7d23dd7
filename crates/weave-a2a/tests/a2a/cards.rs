//! Cards: the reader, the 0.3 form, the route and the client's cache.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use weave_a2a::*;

use crate::fixtures::{Step, full, json_answer, read, server};

const URL: &str = "https://agent.test/a2a";
const OLD_PATH: &str = "/.well-known/agent.json";

fn card_with(members: Value) -> AgentCard {
    let mut card = json!({"name": "Ledger", "skills": []});
    card.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    AgentCard::read(card.to_string().as_bytes()).unwrap()
}

fn guarded() -> AgentCard {
    card_with(json!({
        "supportedInterfaces": [
            {"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
            {"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"},
        ],
        "capabilities": {"extendedAgentCard": true},
        "securitySchemes": {"key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}},
        "securityRequirements": [{"schemes": {"key": {}}}],
        "skills": [{"id": "post", "securityRequirements": [{"schemes": {"key": {"list": ["write"]}}}]}],
    }))
}

#[test]
fn a_first_generation_card_is_readable_but_not_callable() {
    let card = card_with(json!({
        "url": URL,
        "provider": null,
        "authentication": {"schemes": ["Bearer"], "credentials": "hush"},
        "capabilities": {"streaming": "True", "pushNotifications": "false"},
        "skills": [{"id": "post", "tags": null, "examples": [{"sum": 1}, null]}],
    }));
    assert_eq!(
        (card.capabilities.streaming, card.capabilities.push_notifications),
        (Some(true), Some(false))
    );
    assert_eq!(card.supported_interfaces, [AgentInterface::new(URL, "JSONRPC", "0.1")]);
    assert_eq!(card.callable_interface(), None);
    assert_eq!(card.skills[0].examples, [r#"{"sum":1}"#]);
    assert_eq!(
        json!(card.security_schemes),
        json!({"Bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}})
    );
    assert!(!json!(card).to_string().contains("hush"));
    assert!(card_with(json!({"authentication": {"schemes": [" Public "]}})).security_requirements.is_empty());
}

#[test]
fn older_addresses_become_interfaces_without_duplicates() {
    let card = card_with(json!({
        "protocolVersion": "0.2.6",
        "url": URL,
        "additionalInterfaces": [{"url": URL, "transport": "JSONRPC"}, {"url": URL, "transport": "GRPC"}],
        "supportsAuthenticatedExtendedCard": true,
    }));
    let expected = ["JSONRPC", "GRPC"].map(|binding| AgentInterface::new(URL, binding, "0.2"));
    assert_eq!(card.supported_interfaces, expected);
    assert_eq!(card.callable_interface(), Some(&expected[0]));
    assert_eq!(card.capabilities.extended_agent_card, Some(true));

    let in_snake_case = card_with(json!({"url": URL, "preferred_transport": "GRPC"}));
    assert_eq!(in_snake_case.supported_interfaces, [AgentInterface::new(URL, "GRPC", "0.3")]);
    assert_eq!(card_with(json!({})).supported_interfaces, []);
}

#[test]
fn a_merged_cards_older_address_adds_no_interface() {
    let mut merged = json!(guarded());
    merged["url"] = "https://elsewhere.test/".into();
    assert_eq!(card_with(merged), guarded());
}

#[test]
fn every_shape_of_scheme_and_requirement_reads_the_same() {
    let flat = card_with(json!({"securitySchemes": {
        "a": {"type": "apiKey", "in": "query", "name": "k"},
        "b": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
        "c": {"type": "oauth2", "flows": {"implicit": null, "clientCredentials": {"tokenUrl": URL, "scopes": {}}}},
        "d": {"type": "openIdConnect", "openIdConnectUrl": URL},
        "e": {"type": "mutualTLS"},
        "unknown": {"type": "handshake"},
    }}));
    let expected = json!({
        "a": {"apiKeySecurityScheme": {"location": "query", "name": "k"}},
        "b": {"httpAuthSecurityScheme": {"scheme": "bearer", "bearerFormat": "JWT"}},
        "c": {"oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": URL, "scopes": {}}}}},
        "d": {"openIdConnectSecurityScheme": {"openIdConnectUrl": URL}},
        "e": {"mtlsSecurityScheme": {}},
    });
    assert_eq!(json!(flat.security_schemes), expected);
    assert_eq!(card_with(json!({"securitySchemes": expected})), flat);

    let wrapped = json!([{"schemes": {"my_key": {"list": ["read"]}}}]);
    for shape in [wrapped.clone(), json!([{"my_key": ["read"]}]), json!([{"schemes": {"my_key": ["read"]}}])]
    {
        for key in ["security", "securityRequirements"] {
            let card = card_with(json!({key: shape, "skills": [{key: shape}]}));
            assert_eq!(json!(card.security_requirements), wrapped, "{key}: {shape}");
            assert_eq!(card.skills[0].security_requirements, card.security_requirements);
        }
    }
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let saved = format!("\u{feff}{:#}\n", json!(guarded())).replace('\n', "\r\n");
    assert_eq!(AgentCard::read(saved.as_bytes()).unwrap(), guarded());
}

#[test]
fn what_is_no_card_is_refused_with_the_reason() {
    let huge = vec![b' '; (4 << 20) + 1];
    let cases: [(&[u8], &str); 8] = [
        (b"<html>", "not valid JSON"),
        (b"\xff\xfe{\0", "not UTF-8"),
        (b"[]", "not a JSON object"),
        (br#"{"detail": "Not Found"}"#, "no `name`"),
        (br#"{"name": "left-pad", "version": "1.0.0"}"#, "no `skills`"),
        (br#"{"name": "a", "capabilities": {"streaming": "maybe"}}"#, "`capabilities.streaming`"),
        (br#"{"name": "a", "skills": [{"id": 1}]}"#, "`skills[0].id`"),
        (&huge, "over the limit"),
    ];
    for (json, reason) in cases {
        let error = AgentCard::read(json).unwrap_err();
        assert!(error.message().contains(reason), "{error}");
    }
}

#[test]
fn the_older_form_has_only_its_own_members() {
    let expected = json!({
        "name": "Ledger", "description": "", "version": "", "defaultInputModes": [], "defaultOutputModes": [],
        "url": URL, "preferredTransport": "JSONRPC", "protocolVersion": "0.3.0",
        "capabilities": {}, "supportsAuthenticatedExtendedCard": true,
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
        "security": [{"key": []}],
        "skills": [{"id": "post", "name": "", "description": "", "tags": [], "security": [{"key": ["write"]}]}],
    });
    assert_eq!(guarded().to_v0_3(), expected);
}

async fn fetch(server: &Server<()>, method: Method, headers: &[(&str, &str)]) -> http::Response<Body> {
    let request = http::Request::builder().method(method).uri(CARD_PATH);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    server.respond((), full(request, "")).await
}

fn header(response: &http::Response<Body>, name: &str) -> String {
    response.headers()[name].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn older_members_are_served_only_when_switched_on() {
    for is_on in [false, true] {
        let server = server(|_, _| Ok(Response::Card(guarded().into()))).v0_3_card(is_on);
        let (_, served) = read(fetch(&server, Method::GET, &[]).await).await;
        assert_eq!(served["url"] == URL, is_on);
        assert_eq!(served["securitySchemes"]["key"]["type"] == "apiKey", is_on);
        assert_eq!(served == json!(guarded()), !is_on);
        assert_eq!(card_with(served), guarded());
    }
}

#[tokio::test]
async fn a_known_card_is_not_sent_again_until_it_changes() {
    let card = Arc::new(Mutex::new(guarded()));
    let current = card.clone();
    let server = server(move |_, _| Ok(Response::Card(current.lock().clone().into())));
    let first = fetch(&server, Method::GET, &[]).await;
    assert_eq!(header(&first, "cache-control"), "max-age=300");
    let (tag, date) = (header(&first, "etag"), header(&first, "last-modified"));
    let weak = format!("\"other\", W/{tag}");
    let conditions = [("if-none-match", &*tag), ("if-none-match", &weak), ("if-modified-since", &date)];

    for condition in conditions {
        let again = fetch(&server, Method::GET, &[condition]).await;
        assert_eq!((again.status(), header(&again, "etag")), (StatusCode::NOT_MODIFIED, tag.clone()));
    }
    let other_tag = [("if-none-match", "\"other\""), ("if-modified-since", &date)];
    assert_eq!(fetch(&server, Method::GET, &other_tag).await.status(), StatusCode::OK);

    let head = fetch(&server, Method::HEAD, &[]).await;
    let length = first.into_body().collect().await.unwrap().to_bytes().len();
    assert_eq!(header(&head, "content-length"), length.to_string());
    assert!(head.into_body().collect().await.unwrap().to_bytes().is_empty());

    card.lock().version = "2".into();
    for condition in conditions {
        assert_eq!(fetch(&server, Method::GET, &[condition]).await.status(), StatusCode::OK, "{condition:?}");
    }
}

/// Publishes a card at one path, and notes which paths were asked for.
#[derive(Clone)]
struct Site {
    path: &'static str,
    cache_control: &'static str,
    card: String,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn new(path: &'static str, cache_control: &'static str) -> Self {
        Self { path, cache_control, card: format!("{:#}", json!(guarded())), asked: Arc::default() }
    }

    fn remote(&self) -> Remote {
        Remote::new(self.clone(), RemoteSettings::default())
    }

    /// Whether a client fetches the card anew after this many seconds.
    async fn is_asked_again_after(&self, seconds: f64) -> bool {
        let client = Client::new(self.remote());
        client.card().await.unwrap();
        self.asked.lock().clear();
        tokio::time::advance(Duration::from_secs_f64(seconds)).await;
        client.card().await.unwrap();
        !self.asked.lock().is_empty()
    }
}

#[async_trait]
impl HttpClient for Site {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Step {
        self.asked.lock().push(request.uri().to_string());
        let mut response = json_answer(if request.uri() == self.path { 200 } else { 404 }, &self.card)?;
        response.headers_mut().insert("cache-control", self.cache_control.parse().unwrap());
        Ok(response)
    }
}

#[tokio::test]
async fn the_client_looks_at_the_older_path_when_the_card_is_missing() {
    let site = Site::new(OLD_PATH, "");
    assert_eq!(site.remote().card_bytes().await.unwrap(), site.card);
    assert_eq!(*site.asked.lock(), [CARD_PATH, OLD_PATH]);
    let missing = Site::new("/nowhere", "").remote().card_bytes().await.unwrap_err();
    assert!(missing.message().contains("404"), "{missing}");
}

#[tokio::test(start_paused = true)]
async fn the_client_keeps_a_card_for_its_max_age_within_bounds() {
    let cases = [("public, Max-Age=20", 20.0), ("", 300.0), ("no-store", 1.0), ("max-age=99999999", 3600.0)];
    for (cache_control, seconds) in cases {
        let site = Site::new(CARD_PATH, cache_control);
        assert!(!site.is_asked_again_after(seconds - 0.5).await, "{cache_control}");
        assert!(site.is_asked_again_after(seconds + 0.5).await, "{cache_control}");
    }
}

/// Has a certificate that expires in a minute, and gives its input as the signature.
struct Parrot;

impl CardSigner for Parrot {
    fn algorithm(&self) -> &str {
        "ES256"
    }

    fn certificates(&self) -> Vec<&[u8]> {
        vec![b"leaf"]
    }

    fn expires_at(&self) -> std::time::SystemTime {
        std::time::SystemTime::now() + Duration::from_secs(60)
    }

    fn sign(&self, signing_input: &[u8]) -> Result<String, BoxError> {
        Ok(String::from_utf8(signing_input.into())?)
    }
}

#[tokio::test(start_paused = true)]
async fn the_client_keeps_no_card_past_its_signers_expiry() {
    let card = json!(guarded().signed(&Parrot).unwrap()).to_string();
    assert!(Site { card, ..Site::new(CARD_PATH, "max-age=600") }.is_asked_again_after(61.0).await);
}

#[test]
fn a_card_with_empty_values_is_signed_both_with_and_without_them() {
    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
    let params = json!({"\u{ff5e}": 1.0, "\u{1f600}": "é", "gone": [null, "", {"a": []}], "no": false});
    let card = card_with(
        json!({"capabilities": {"extensions": [{"uri": "u", "required": false, "params": params}]}}),
    );
    let signed = card.signed(&Parrot).unwrap();
    let payloads = signed.signatures.iter().map(|entry| {
        String::from_utf8(URL_SAFE_NO_PAD.decode(entry.signature.split_once('.').unwrap().1).unwrap())
            .unwrap()
    });
    let whole = concat!(
        r#"{"capabilities":{"extensions":[{"params":{"gone":[null,"",{"a":[]}],"no":false,"😀":"é","～":1},"uri":"u"}]},"#,
        r#""defaultInputModes":[],"defaultOutputModes":[],"description":"","name":"Ledger","skills":[],"#,
        r#""supportedInterfaces":[],"version":""}"#,
    );
    let pruned = r#"{"capabilities":{"extensions":[{"params":{"no":false,"😀":"é","～":1},"uri":"u"}]},"name":"Ledger"}"#;
    assert_eq!(payloads.collect::<Vec<_>>(), [whole, pruned]);
}
