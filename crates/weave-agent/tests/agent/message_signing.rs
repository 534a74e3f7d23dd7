//! Sends signed with a shared secret. Those made by hand follow the page that specifies the format.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use aws_lc_rs::{digest, hmac};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::future::join_all;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use weave_a2a::{Activation, Binding, Message, SendMessage, TaskId, Timestamp};
use weave_agent::{
    CallError, Capability, Context, MESSAGE_SIGNING_EXTENSION as URI, MessageSigning, Outbound,
    OutboundSettings, Roster, RunningAgent, SecretSource,
};
use weave_authz::{AuditLog, Enforcer, Mode};

use crate::{
    budget::Shaky,
    delegation,
    world::{Member, World, ask, id, task},
};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

struct Scene {
    world: World,
    alice: Member,
    bank: Member,
    secret: NamedTempFile,
    records: Arc<Shaky>,
    runs: Arc<AtomicUsize>,
}

/// What a signature is made over.
#[derive(Clone)]
struct Signed {
    secret: &'static str,
    caller: &'static str,
    target: &'static str,
    text: &'static str,
    key: Option<&'static str>,
    age: i64,
    nonce: String,
}

impl Default for Signed {
    fn default() -> Self {
        let nonce = TaskId::generate().to_string();
        Self { secret: SECRET, caller: "alice", target: "bank", text: "ten", key: None, age: 0, nonce }
    }
}

impl Signed {
    fn signature(&self) -> Value {
        let request = json!({
            "contextId": null, "idempotencyKey": self.key, "parts": [{"text": self.text}], "skillId": "pay",
            "taskId": null,
        });
        let request = URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, request.to_string().as_bytes()));
        let time = (Timestamp::now().unix_millis() / 1000 - self.age).to_string();
        let text =
            format!("{URI}\n{}\n{}\n{request}\n{time}\n{}", id(self.caller), id(self.target), self.nonce);
        let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes()), text.as_bytes());
        json!({"time": time, "nonce": self.nonce, "mac": URL_SAFE_NO_PAD.encode(mac)})
    }
}

impl Scene {
    fn new() -> Self {
        let (world, secret) = (World::new(), NamedTempFile::new().unwrap());
        std::fs::write(&secret, format!("\u{feff}{SECRET}\r\n")).unwrap();
        let (alice, bank) = (world.member("alice"), world.member("bank"));
        Self { world, alice, bank, secret, records: Arc::default(), runs: Arc::default() }
    }

    fn signing(&self) -> MessageSigning {
        MessageSigning::new(SecretSource::file(self.secret.path())).unwrap()
    }

    async fn serve(&self) -> RunningAgent {
        let runs = self.runs.clone();
        let pay = Capability::new("pay", move |_, _: String| {
            let run = runs.fetch_add(1, SeqCst);
            async move { Ok(run) }
        });
        let builder = self.bank.builder().capability(pay).records(self.records.clone());
        self.bank.start(builder.message_signing(self.signing())).await
    }

    async fn pay(&self, signature: &Value, key: Option<&str>) -> Value {
        let message = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "ten"}], "metadata": {"skillId": "pay"}});
        let metadata = if signature.is_null() { json!({}) } else { json!({URI: signature}) };
        let headers: Vec<_> =
            [("a2a-extensions", URI)].into_iter().chain(key.map(|key| ("idempotency-key", key))).collect();
        self.alice
            .post("bank", "SendMessage", json!({"message": message, "metadata": metadata}), &headers)
            .await
            .1
    }

    async fn assert_refused(&self, signature: &Value, key: Option<&str>, reason: &str) {
        let runs = self.runs.load(SeqCst);
        let answer = self.pay(signature, key).await;
        assert!(answer["error"].to_string().contains(reason), "{reason}: {answer}");
        assert!(self.bank.audit.records().pop().unwrap().to_string().contains(reason));
        assert_eq!(self.runs.load(SeqCst), runs);
    }
}

#[tokio::test]
async fn a_caller_with_the_secret_signs_on_every_binding_and_one_without_is_denied() {
    let scene = Scene::new();
    let _bank = scene.serve().await;
    let enforcer = Enforcer::new(
        Arc::new(scene.alice.policy.clone()),
        Mode::Strict,
        AuditLog::new(scene.alice.audit.clone()),
    );
    let settings = OutboundSettings::default().message_signing(scene.signing());
    let alice = Outbound::new(enforcer, scene.alice.transport(), Roster::new(id("alice")), settings);
    let card = alice.client("bank").unwrap().card().await.unwrap();
    assert!(card.extension(URI).unwrap().required);

    for binding in [
        Binding::JsonRpc,
        Binding::Rest,
        #[cfg(feature = "grpc")]
        Binding::Grpc,
    ] {
        let asked = Activation::requesting([weave_agent::CHAIN_EXTENSION]);
        let client = alice.client_with("bank", binding).unwrap().with_extensions(asked.clone());
        let paid = task(client.send_message(ask("pay", json!("ten"))).await);
        assert!(paid.output().is_number() && !json!(paid).to_string().contains("nonce"));
        assert_eq!(asked.activated(), [weave_agent::CHAIN_EXTENSION]);
    }
    let unsigned = scene.alice.outbound().call::<_, Value>("bank", "pay", "ten").await;
    assert!(matches!(unsigned, Err(CallError::Denied { reason, .. }) if reason.contains("it is missing")));
}

#[tokio::test]
async fn an_agent_that_demands_signatures_signs_its_own_calls_and_still_calls_agents_that_do_not() {
    let scene = Scene::new();
    let (callee, plain) = (scene.world.member("callee"), scene.world.member("plain"));
    let signing = |member: &Member| {
        member.builder().capabilities(member.capabilities()).message_signing(scene.signing())
    };
    let (_callee, _plain) = (callee.start(signing(&callee)).await, plain.serve().await);
    let (alice, _bank) =
        (scene.alice.start(signing(&scene.alice)).await, scene.bank.start(signing(&scene.bank)).await);
    for target in ["callee", "plain"] {
        let caller: String = alice.outbound().call("bank", "relay", target).await.unwrap();
        assert_eq!(caller, id("bank").as_str());
    }
}

#[tokio::test]
async fn a_bad_signature_is_refused_and_audited_in_every_mode() {
    for mode in [Mode::Strict, Mode::Permissive, Mode::Disabled] {
        let mut scene = Scene::new();
        scene.bank.mode = mode;
        let _bank = scene.serve().await;
        scene.assert_refused(&Value::Null, None, "it is missing").await;
        scene.assert_refused(&json!({"mac": 1}), None, "it is malformed").await;
        let good = Signed::default;
        for (signed, reason) in [
            (Signed { secret: "another secret that is long enough", ..good() }, "another secret"),
            (Signed { caller: "bob", ..good() }, "another caller"),
            (Signed { target: "shop", ..good() }, "agent or request"),
            (Signed { text: "one", ..good() }, "agent or request"),
            (Signed { key: Some("dropped"), ..good() }, "agent or request"),
            (Signed { age: 600, ..good() }, "it is stale"),
            (Signed { age: -600, ..good() }, "the clocks differ"),
            (Signed { nonce: "n".repeat(65), ..good() }, "it is malformed"),
        ] {
            scene.assert_refused(&signed.signature(), None, reason).await;
        }
        for (field, value) in [("time", "1"), ("nonce", "another-nonce-of-fit-length")] {
            let mut altered = good().signature();
            altered[field] = value.into();
            scene.assert_refused(&altered, None, "agent or request").await;
        }
        assert!(scene.pay(&good().signature(), None).await["result"].is_object());
    }
}

#[tokio::test]
async fn a_signature_passes_once_even_at_another_replica() {
    let scene = Scene::new();
    let _first = scene.serve().await;
    let signed = Signed::default();
    let signature = signed.signature();
    let answers = join_all((0..10).map(|_| scene.pay(&signature, None))).await;
    assert_eq!(answers.iter().filter(|answer| answer["result"].is_object()).count(), 1);

    let _second = scene.serve().await;
    scene.assert_refused(&signature, None, "nonce was used before").await;
    let with_its_nonce = Signed { key: Some("new"), ..signed }.signature();
    scene.assert_refused(&with_its_nonce, Some("new"), "nonce was used before").await;
}

#[tokio::test]
async fn a_retry_with_its_idempotency_key_finds_its_task_even_after_the_window() {
    let scene = Scene::new();
    let _bank = scene.serve().await;
    let signed = Signed { key: Some("once"), ..Signed::default() };
    let (fresh, stale) = (signed.signature(), Signed { age: 600, ..signed.clone() }.signature());
    scene.assert_refused(&stale, signed.key, "it is stale").await;

    let mut answers = join_all((0..4).map(|_| scene.pay(&fresh, signed.key))).await;
    answers.push(scene.pay(&stale, signed.key).await);
    let first = &answers[0]["result"]["task"]["id"];
    assert!(first.is_string() && answers.iter().all(|answer| answer["result"]["task"]["id"] == *first));
    assert_eq!(scene.runs.load(SeqCst), 1);
    scene.assert_refused(&Value::Null, signed.key, "it is missing").await;
}

#[tokio::test]
async fn nothing_passes_without_the_nonce_store_or_a_long_enough_secret() {
    let scene = Scene::new();
    let _bank = scene.serve().await;
    let assert_unchecked = async || {
        assert!(scene.pay(&Signed::default().signature(), None).await["error"].is_object());
        assert!(scene.bank.audit.records().pop().unwrap().to_string().contains("cannot be checked"));
    };
    scene.records.is_down.store(true, SeqCst);
    assert_unchecked().await;
    scene.records.is_down.store(false, SeqCst);

    std::fs::write(&scene.secret, &SECRET[1..]).unwrap();
    assert_unchecked().await;
    let error = MessageSigning::new(SecretSource::file(scene.secret.path())).unwrap_err().to_string();
    assert!(error.contains("at least 32 bytes") && !error.contains(&SECRET[1..]), "{error}");
    assert_eq!(scene.runs.load(SeqCst), 0);
}

#[tokio::test]
async fn a_late_retry_through_a_relay_finds_only_the_task_of_its_own_origin() {
    let scene = Scene::new();
    let _bank = scene.serve().await;
    let forward = Capability::new("forward", |ctx: Context, age: i64| async move {
        let mut send = SendMessage::from(Message::user("ten").with_skill("pay"));
        send.metadata.insert(URI.into(), Signed { key: Some("once"), age, ..Signed::default() }.signature());
        let bank =
            ctx.client("bank")?.with_idempotency_key("once").with_extensions(Activation::requesting([URI]));
        Ok(bank
            .send_message(send)
            .await
            .map_or_else(|error| error.to_string(), |reply| task(Ok(reply)).id.to_string()))
    });
    let _relay = scene.alice.start(scene.alice.builder().capability(forward)).await;
    let pay = async |origin, age: i64| -> String {
        scene.world.member(origin).outbound().call("alice", "forward", &age).await.unwrap()
    };
    let first = pay("carol", 0).await;
    assert_eq!(pay("carol", 600).await, first);
    assert!(pay("dave", 600).await.contains("it is stale"));
    assert_eq!(scene.runs.load(SeqCst), 1);
}

#[tokio::test]
async fn a_signature_cannot_be_used_again_under_another_origin() {
    let scene = Scene::new();
    let _bank = scene.serve().await;
    let signature = Signed { key: Some("k"), ..Signed::default() }.signature();
    assert!(scene.pay(&signature, Some("k")).await["error"].is_null());

    let request =
        r#"{"contextId":null,"idempotencyKey":"k","parts":[{"text":"ten"}],"skillId":"pay","taskId":null}"#;
    let claims =
        json!({"attests": id("bob"), "req": delegation::digest(request), "rights.capabilities": ["pay"]});
    let link = delegation::link(&scene.alice.identity.svid().unwrap(), "bank", None, claims);
    let metadata = json!({URI: signature, weave_agent::CHAIN_EXTENSION: {"links": [link]}});
    let send = json!({"message": Message::user("ten").with_skill("pay"), "metadata": metadata});
    let headers = [("a2a-extensions", URI), ("idempotency-key", "k")];
    let (_, answer) = scene.alice.post("bank", "SendMessage", send, &headers).await;
    assert!(answer["error"].to_string().contains("used before"), "{answer}");
}
