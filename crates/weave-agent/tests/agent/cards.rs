//! The agent's card: what it lists, whom it shows what, and its signature.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use weave_a2a::{AgentCard, AgentInterface, CARD_PATH, ErrorKind, WEAVE_EXTENSION};
use weave_agent::{CardError, sign_card, verify_card};
use weave_authz::Verdict;
use weave_identity::Identity;
use weave_transport::Repeat;

use crate::world::{Member, World, id, until};

/// The server's card as published, and its max-age.
async fn fetch(client: &Member) -> (Value, u64) {
    let request = http::Request::get(CARD_PATH).header("x-forwarded-host", "elsewhere.test");
    let transport = client.transport();
    let response = transport.send(&id("server"), request.body(Bytes::new()).unwrap(), Repeat::Safe).await;
    let (head, body) = response.unwrap().into_parts();
    let max_age = head.headers["cache-control"].to_str().unwrap().strip_prefix("max-age=").unwrap();
    (serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap(), max_age.parse().unwrap())
}

fn verify(card: &Value, identity: &Identity) -> Result<AgentCard, CardError> {
    verify_card(format!("{card:#}").as_bytes(), identity, &id("server"))
}

/// The JSON pointer of every value but the signatures.
fn pointers(value: &Value, here: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), member)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect(),
        _ => Vec::new(),
    };
    let below = children.into_iter().filter(|(key, _)| key != "signatures");
    below
        .flat_map(|(key, child)| pointers(child, &format!("{here}/{key}")))
        .chain([here.to_owned()])
        .collect()
}

#[tokio::test]
async fn the_card_lists_every_binding_at_the_public_url_whatever_a_request_says() {
    for (url, grpc) in [("https://agent.test", "agent.test:443"), ("https://[::1]:8443", "[::1]:8443")] {
        let world = World::new();
        let server = world.member("server");
        let _agent = server.start(server.builder().public_url(format!("{url}/"))).await;
        let card = verify(&fetch(&world.member("client")).await.0, &server.identity).unwrap();
        let mut expected = vec![
            AgentInterface::new(format!("{url}/"), "JSONRPC", "1.0"),
            AgentInterface::new(url, "HTTP+JSON", "1.0"),
            AgentInterface::new(grpc, "GRPC", "1.0"),
            AgentInterface::new(format!("{url}/"), "JSONRPC", "0.3"),
        ];
        expected.retain(|offer| cfg!(feature = "grpc") || offer.protocol_binding != "GRPC");
        assert_eq!(card.supported_interfaces, expected);
        let offered = &card.capabilities;
        assert_eq!(
            [offered.streaming, offered.extended_agent_card, offered.push_notifications],
            [Some(true); 3]
        );
    }
    let without_push = World::new().member("server").builder().push(None).start().await.unwrap();
    assert_eq!(without_push.card().capabilities.push_notifications, Some(false));
}

#[tokio::test]
async fn the_extended_card_shows_only_what_the_caller_may_send_to() {
    let world = World::new();
    let server = world.member("server");
    let _agent = server.serve().await;
    server.policy.set(|input| match input.action() {
        "GetExtendedAgentCard" | "add" | "admin" => Verdict::allow(),
        _ => Verdict::denied(),
    });
    let client = |name| world.member(name).outbound().client(id("server").as_str()).unwrap();
    for (name, expected) in [("client", &["add"][..]), ("root", &["add", "admin"])] {
        let card = client(name).extended_card().await.unwrap();
        assert_eq!(card.skills.iter().map(|skill| &skill.id).collect::<Vec<_>>(), expected);
        let params = &card.extension(WEAVE_EXTENSION).unwrap().params;
        assert_eq!(params["skills"].as_object().unwrap().keys().collect::<Vec<_>>(), expected);
        assert_eq!(params.get("defaultSkill"), None);
        verify(&json!(card), &server.identity).unwrap();
    }
    server.policy.deny_all();
    assert_eq!(client("root").extended_card().await.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[tokio::test]
async fn any_change_to_a_published_card_breaks_its_signature() {
    for v0_3_card in [false, true] {
        let world = World::new();
        let (server, client) = (world.member("server"), world.member("client"));
        let builder = server.builder().description("Grüße 😀").capability(server.capabilities().remove(1));
        let agent = server.start(builder.v0_3_card(v0_3_card)).await;
        let (card, _) = fetch(&client).await;
        assert_eq!(card.get("url").is_some(), v0_3_card);
        assert_eq!(verify(&card, &client.identity).unwrap(), *agent.card());

        for pointer in pointers(&card, "") {
            let mut changed = card.clone();
            match changed.pointer_mut(&pointer).unwrap() {
                Value::Object(members) => drop(members.insert("unknown".into(), json!({}))),
                Value::Array(items) => items.push(Value::Null),
                Value::Bool(flag) => *flag = !*flag,
                other => *other = "https://elsewhere.test/".into(),
            }
            assert!(verify(&changed, &client.identity).is_err(), "{pointer}");
        }
        let mut redirected = card.clone();
        redirected["url"] = "https://elsewhere.test/".into();
        assert!(matches!(verify(&redirected, &client.identity), Err(CardError::Altered)));

        let repeated = card.to_string().replacen('{', r#"{"name":"other","#, 1);
        let error = verify_card(repeated.as_bytes(), &client.identity, &id("server")).unwrap_err();
        assert!(error.to_string().contains("appears twice"), "{error}");
    }
}

#[tokio::test]
async fn the_signature_for_other_sdks_cannot_stand_in_for_the_whole_one() {
    let server = World::new().member("server");
    let mut card = AgentCard::default();
    card.name = "Ledger".into();
    card.default_input_modes = vec!["text/plain".into()];
    let signatures = sign_card(card, &server.identity).unwrap().signatures;
    // Exactly what the second signature covers.
    let mut pruned = json!({"name": "Ledger", "defaultInputModes": ["text/plain"], "signatures": signatures});
    assert!(matches!(verify(&pruned, &server.identity), Err(CardError::Altered)));
    pruned["signatures"] = json!([signatures[1]]);
    assert!(matches!(verify(&pruned, &server.identity), Err(CardError::Unsigned)));
}

#[tokio::test]
async fn only_the_expected_id_under_a_trusted_root_vouches_for_a_card() {
    let world = World::new();
    let (server, client) = (world.member("server"), world.member("client"));
    let signed_by = |member: &Member| sign_card(AgentCard::default(), &member.identity).unwrap();
    let check = |card: &AgentCard| verify(&json!(card), &client.identity);

    assert!(matches!(check(&AgentCard::default()), Err(CardError::Unsigned)));
    assert!(matches!(check(&signed_by(&client)), Err(CardError::WrongSigner { .. })));
    assert!(matches!(check(&signed_by(&World::new().member("server"))), Err(CardError::Untrusted(_))));

    let mut crowded = signed_by(&server);
    let foreign = signed_by(&client).signatures.remove(0);
    while crowded.signatures.len() <= 8 {
        check(&crowded).unwrap();
        crowded.signatures.insert(0, foreign.clone());
    }
    assert!(matches!(check(&crowded), Err(CardError::Unreadable(_))));
}

#[tokio::test]
async fn the_card_is_signed_once_for_each_svid_and_cached_no_longer_than_that_lasts() {
    let world = World::new();
    let (server, client) = (world.member("server"), world.member("client"));
    let _agent = server.serve().await;
    let (first, _) = fetch(&client).await;
    assert_eq!(fetch(&client).await.0, first);

    server.provider.set(world.ca.credentials(&id("server"), Duration::from_secs(100)).unwrap());
    let (second, max_age) = fetch(&client).await;
    assert_ne!(second["signatures"][0]["protected"], first["signatures"][0]["protected"]);
    assert!(max_age <= 100, "{max_age}");
    verify(&second, &client.identity).unwrap();
}

#[tokio::test]
async fn a_signature_expires_with_its_certificate() {
    let world = World::new();
    let (server, client) = (world.member("server"), world.member("client"));
    server.provider.set(world.ca.credentials(&id("server"), Duration::from_secs(3)).unwrap());
    let card = json!(sign_card(AgentCard::default(), &server.identity).unwrap());
    let expired = weave_identity::VerifyError::Expired;
    until(
        async || matches!(verify(&card, &client.identity), Err(CardError::Untrusted(why)) if why == expired),
    )
    .await;
}
