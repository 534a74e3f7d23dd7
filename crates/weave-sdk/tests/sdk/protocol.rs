//! The settings for bindings, dialects, push notifications and external peers.

use std::sync::Arc;

use serde_json::{Value, json};
use weave::{
    a2a::{AgentCard, Binding, ErrorKind, Extension, PushConfig},
    authz::{AuditLog, Direction},
    prelude::*,
};

use crate::fixture::{MINIMAL, Site, echo, with_environment};

async fn start(site: &Site, section: &str, keys: Value) -> RunningAgent {
    let mut settings = site.settings("worker");
    for (key, value) in keys.as_object().unwrap() {
        settings[section][key] = value.clone();
    }
    Agent::from_value(settings).unwrap().capability(echo()).start().await.unwrap()
}

#[tokio::test]
async fn each_binding_can_be_chosen_for_a_peer() {
    let site = Site::new();
    let worker = start(&site, "server", json!({"protocol": "grpc"})).await;
    for binding in ["jsonrpc", "rest", "grpc", "jsonrpc-0.3"] {
        let mut settings = site.settings("caller");
        settings["peers"] = json!({"worker": {"address": worker.local_addr(), "binding": binding}});
        let outbound = Config::from_value(settings).unwrap().outbound().await.unwrap();
        assert_eq!(outbound.call::<_, String>("worker", "echo", binding).await.unwrap(), binding);

        // Only 0.3 cannot list tasks, which shows whether the setting, or its override, was followed.
        let listed = outbound.client("worker").unwrap().list_tasks(Default::default()).await;
        assert_eq!(listed.is_err(), binding == "jsonrpc-0.3", "{binding}");
        let client = outbound.client_with("worker", Binding::Rest).unwrap();
        client.list_tasks(Default::default()).await.unwrap();
    }
}

#[tokio::test]
async fn the_card_has_the_members_of_0_3_only_when_asked() {
    let site = Site::new();
    for v0_3_card in [false, true] {
        let worker = start(&site, "server", json!({"v0_3_card": v0_3_card})).await;
        let card = site.client("caller", &worker).await.card_bytes("worker").await.unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&card).unwrap()["url"].is_string(), v0_3_card);
    }
}

#[tokio::test]
async fn the_card_lists_the_chosen_bindings_in_order() {
    let site = Site::new();
    let worker = start(&site, "server", json!({"card_bindings": ["rest", "jsonrpc"]})).await;
    let caller = site.client("caller", &worker).await;
    let bindings =
        |card: &AgentCard| card.supported_interfaces.iter().map(|offer| offer.binding()).collect::<Vec<_>>();
    let client = caller.client("worker").unwrap();
    let offline =
        site.load(&format!("{MINIMAL}\nserver: {{card_bindings: [rest, jsonrpc]}}")).unwrap().card();
    for card in [&*client.card().await.unwrap(), &*client.extended_card().await.unwrap(), &offline] {
        assert_eq!(bindings(card), [Some(Binding::Rest), Some(Binding::JsonRpc)]);
    }
    assert_eq!(caller.call::<_, String>("worker", "echo", "hi").await.unwrap(), "hi");
    assert_eq!(site.refusal("server: {card_bindings: [rest]}").key(), Some("server.card_bindings"));
}

#[tokio::test]
async fn the_push_settings_decide_which_webhooks_are_taken() {
    let site = Site::new();
    let hook = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (push, refusal) in [
        (json!({}), Some(ErrorKind::InvalidParams)),
        (json!({"enabled": false}), Some(ErrorKind::PushNotificationNotSupported)),
        (json!({"allowed_networks": ["127.0.0.0/8"]}), None),
        (
            json!({"allowed_networks": ["127.0.0.1"], "allowed_hosts": ["localhost"]}),
            Some(ErrorKind::InvalidParams),
        ),
    ] {
        let worker = start(&site, "push", push.clone()).await;
        let client = site.client("caller", &worker).await.client("worker").unwrap();
        let task = client.send_message(Message::user("hello")).await.unwrap().into_task().unwrap();
        let url = format!("http://{}/hook", hook.local_addr().unwrap());
        let config: PushConfig = serde_json::from_value(json!({"url": url})).unwrap();
        assert_eq!(
            client.create_push_config(task.id, config).await.err().map(|error| error.kind()),
            refusal,
            "{push}"
        );
    }
}

#[tokio::test]
async fn an_extension_is_declared_on_the_card() {
    struct Locale;

    impl Extension for Locale {
        const URI: &'static str = "https://example.org/extensions/locale/v1";
        type Data = String;
    }

    let site = Site::new();
    let agent = Agent::from_value(site.settings("worker")).unwrap().capability(echo()).extension(Locale);
    assert!(agent.start().await.unwrap().card().extension(Locale::URI).is_some());
}

#[tokio::test]
async fn the_offline_card_agrees_with_the_one_that_is_served() {
    let site = Site::new();
    let mut settings = site.settings("worker");
    settings["server"]["public_url"] = json!("https://worker.internal:8443/");
    let modes = ["text/plain"];
    settings["agent"]["capabilities"] =
        json!([{"name": "echo", "description": "Repeats.", "input_modes": modes, "output_modes": modes}]);
    let config = Config::from_value(settings).unwrap();
    let worker = Agent::from_config(config.clone()).capability(echo()).start().await.unwrap();

    let without_code = |mut card: AgentCard| {
        card.signatures.clear();
        card.capabilities.extensions[0].params.retain(|name, _| name == "spiffeId");
        card
    };
    assert_eq!(without_code(Arc::unwrap_or_clone(worker.card())), config.card());
}

#[tokio::test]
async fn an_external_peer_has_its_name_and_url_in_policy_and_is_outside_our_trust_domain() {
    let rules =
        "authorization: {rules: [{callers: ['spiffe://*/**'], callees: ['spiffe://example.org/**']}]}";
    let peers = "peers: {partner: {description: Translates, external: {url: 'https://Partner.test/a2a/'}}}";
    let config = Site::new().load(&format!("{MINIMAL}{rules}\n{peers}")).unwrap();
    let roster = config.roster();
    let callee = roster.resolve("partner").unwrap();
    let input = roster.input(Direction::Outbound, config.spiffe_id().clone(), callee, "SendMessage");
    assert_eq!(
        json!(input)["target_agent"],
        json!({"name": "partner", "description": "Translates", "url": "https://partner.test/a2a", "capabilities": []})
    );
    let enforcer = config.enforcer_with(AuditLog::off()).unwrap();
    assert!(enforcer.check(&input, AuditLevel::Info).await.is_err());
}

#[test]
fn the_check_warns_of_a_credential_or_ca_file_that_a_call_could_not_read() {
    with_environment(&[("PARTNER_TOKEN", "s3cret")], || {
        let site = Site::new();
        site.write("key", "s3cret\n");
        for (keys, warning) in [
            ("bearer_token_env: PARTNER_TOKEN", None),
            ("api_key_file: key", None),
            ("bearer_token_file: absent", Some("cannot read")),
            ("api_key_env: s3cret", Some("is not set")),
            ("ca_cert_path: key", Some("no PEM certificate")),
        ] {
            let peers = format!("peers: {{a: {{external: {{url: 'https://a.test', {keys}}}}}}}");
            let warnings = site.load(&format!("{MINIMAL}{peers}")).unwrap().check().unwrap();
            let found = warnings.iter().find(|warning| warning.contains("`peers.a.external`"));
            assert_eq!(found.is_some(), warning.is_some(), "{keys}");
            assert!(
                found
                    .zip(warning)
                    .is_none_or(|(found, why)| found.contains(why) && !found.contains("s3cret"))
            );
        }
    });
}
