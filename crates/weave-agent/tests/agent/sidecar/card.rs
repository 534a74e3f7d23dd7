//! The card that callers get in place of the upstream's, and which upstreams a sidecar takes.

use serde_json::{Value, json};
use weave_a2a::{Activation, ErrorKind};
use weave_agent::{StartError, verify_card};
use weave_authz::Verdict;
use weave_sidecar::{SidecarBuilder, Skill, Upstream, UpstreamError};

use super::{
    UPSTREAM_BINDINGS,
    rig::{Rig, assert_done, say, send},
};
use crate::world::id;

#[tokio::test]
async fn it_has_the_upstreams_skills_and_our_addresses_scheme_and_signature() {
    for binding in UPSTREAM_BINDINGS {
        let mut rig = Rig::of(binding, false).await;
        rig.plain.state.card.lock()["signatures"] =
            json!([{"protected": "upstreams-own", "signature": "AA"}]);
        rig.restart().await;
        let alice = rig.world.member("alice");
        let published = json!(*alice.outbound().client("worker").unwrap().card().await.unwrap()).to_string();
        let card = verify_card(published.as_bytes(), &alice.identity, &id("worker")).unwrap();

        assert_eq!((&*card.name, &*card.description, &*card.version), ("plain", "Knows no owners", "7"));
        assert_eq!((card.skills.len(), &*card.skills[0].description), (9, "Does echo"));
        assert_eq!(card.capabilities.streaming, Some(true));
        let ours = rig.running.as_ref().unwrap().local_addr().to_string();
        assert_eq!(card.supported_interfaces.len(), super::BINDINGS.len());
        assert!(card.supported_interfaces.iter().all(|interface| interface.url.contains(&ours)));
        assert!(published.contains("mtlsSecurityScheme"), "{published}");
        assert!(!published.contains("http://") && !published.contains("upstreams-own"), "{published}");
    }
}

#[tokio::test]
async fn the_extended_card_lists_only_the_skills_that_the_caller_may_use() {
    let rig = Rig::new().await;
    rig.sidecar.policy.set(|input| match input.action() {
        "GetExtendedAgentCard" | "greet" => Verdict::allow(),
        _ => Verdict::denied(),
    });
    let card = rig.client("alice").extended_card().await.unwrap();
    assert_eq!(card.skills.iter().map(|skill| &*skill.id).collect::<Vec<_>>(), ["greet"]);
}

#[tokio::test]
async fn the_upstreams_extensions_are_offered_and_asked_of_it() {
    let mut rig = Rig::new().await;
    rig.plain.state.card.lock()["capabilities"]["extensions"] = json!([{"uri": "urn:example:stamp"}]);
    rig.restart().await;
    let alice = rig.client("alice").with_extensions(Activation::requesting(["urn:example:stamp"]));
    assert!(alice.card().await.unwrap().extension("urn:example:stamp").is_some());
    send(&alice, say("echo", "hi")).await;
    assert_eq!(rig.plain.heard()[0].0["a2a-extensions"], "urn:example:stamp");
}

#[tokio::test]
async fn whatever_address_the_card_gives_only_the_configured_one_is_called() {
    let (mut rig, other) = (Rig::new().await, Rig::new().await);
    let others = other.plain.state.card.lock().clone();
    *rig.plain.state.card.lock() = others;
    rig.restart().await;
    assert_done(&send(&rig.client("alice"), say("echo", "hi")).await, "hi");
    assert_eq!((rig.plain.sends().len(), other.plain.sends().len()), (1, 0));
}

#[tokio::test]
async fn a_sidecar_may_start_before_its_upstream() {
    let mut rig = Rig::new().await;
    let card = rig.plain.state.card.lock().take();
    rig.restart().await;
    let send = json!(weave_a2a::SendMessage::from(say("echo", "hi")));
    let alice = rig.world.member("alice");
    let (status, answer) = alice.post("worker", "SendMessage", send.clone(), &[]).await;
    assert!(status == 503 && answer.to_string().contains("has not started"), "{status} {answer}");
    assert!(rig.plain.upstream().probe(&id("worker")).await.unwrap_err().contains("cannot use the card"));

    *rig.plain.state.card.lock() = card;
    assert_eq!(alice.post("worker", "SendMessage", send, &[]).await.1["error"], Value::Null);
    rig.plain.upstream().probe(&id("worker")).await.unwrap();
}

#[tokio::test]
async fn a_skill_that_policy_would_take_for_an_operation_is_not_offered() {
    let mut rig = Rig::new().await;
    rig.plain.state.card.lock()["skills"][0]["id"] = "ListTasks".into();
    rig.restart().await;
    let error = rig.client("alice").send_message(say("ListTasks", "hi")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidParams);

    let start = rig.sidecar.builder().upstream(rig.plain.upstream().skill(Skill::new("ListTasks"))).start();
    assert!(matches!(start.await, Err(StartError::InvalidCapability { .. })));
    let start =
        rig.sidecar.builder().upstream(rig.plain.upstream()).capabilities(rig.sidecar.capabilities()).start();
    assert!(matches!(start.await, Err(StartError::OwnCode)));
}

#[test]
fn an_upstream_is_plain_http_on_loopback() {
    for (url, address) in [("http://localhost:9999/a", "127.0.0.1:9999"), ("HTTP://[::1]", "[::1]:80")] {
        assert_eq!(Upstream::new(url).unwrap().address().to_string(), address);
    }
    for url in [
        "127.0.0.1:9999",
        "https://127.0.0.1",
        "http://a:b@127.0.0.1",
        "http://127.0.0.1/?a",
        "http://127.0.0.1:0",
    ] {
        assert!(matches!(Upstream::new(url), Err(UpstreamError::Url)), "{url}");
    }
    for url in ["http://192.0.2.1", "http://localhost.example.org", "http://0.0.0.0:9999"] {
        assert!(matches!(Upstream::new(url), Err(UpstreamError::NotLoopback)), "{url}");
    }
}
