//! Handoffs under the built-in authority.

mod office;
mod spending;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use weave_a2a::{Activation, IRONBOOK_EXTENSION, IronBookData, Message, Secret, SendMessage};
use weave_agent::{Authority, Capability, Context, Handoff, StartError};
use weave_authz::{AllowAll, Mode};
use weave_handoff::BuiltinAuthority;
use weave_transport::Repeat;

use self::office::{Office, RESOURCE, Slip, costing, did, reason};
use crate::world::{ask, id};

#[tokio::test]
async fn a_handoff_runs_after_three_audited_decisions_on_the_executors_own_facts() {
    let office = Office::open().await;
    let claim = json!({
        "estimated_cost_cents": 15, "purpose": "assistant", "region": "US", "role": "executor",
        "requester_agent_did": "did:web:boss", "daily_budget_remaining_cents": 99_999,
    });
    let seen = office.hand_off("triage", claim).await.unwrap();

    let context = |role| {
        json!({
            "estimated_cost_cents": 15, "purpose": "assistant", "region": "EU", "role": role,
            "requester_agent_did": "did:weave:example.org:agent:triage", "daily_budget_remaining_cents": 100,
        })
    };
    assert_eq!(seen, context("executor"));
    let facts = |input: &Value| {
        json!(["action", "capabilities", "trust", "resource", "context"].map(|key| input[key].clone()))
    };
    assert_eq!(
        office.rules.asked().iter().map(facts).collect::<Vec<_>>(),
        [
            json!(["delegate", ["delegate"], 60, RESOURCE, context("requester")]),
            json!(["infer", ["infer"], 70, RESOURCE, context("executor")]),
        ]
    );
    let audited = office.executor.audit.records();
    let audited: Vec<_> = audited.iter().map(|line| json!([line["action"], line["decision"]])).collect();
    assert_eq!(audited, ["summarize", "delegate", "infer"].map(|action| json!([action, "allow"])));
}

#[tokio::test]
async fn the_executor_cannot_be_borrowed_without_delegate() {
    let office = Office::open().await;
    let refusal = office.hand_off("intern", costing(1)).await.unwrap_err();
    assert!(refusal.to_string().contains("delegate is not granted"), "{refusal}");
    assert_eq!((office.runs(), office.rules.asked().len()), (0, 1));
}

#[tokio::test]
async fn each_kind_of_bad_token_is_refused_and_audited_even_with_policy_disabled() {
    let office = Office::in_mode(Mode::Disabled).await;
    let good = || Slip::new("triage");
    let mut cases = Vec::new();
    for (slip, fault) in [
        (Slip { signer: "intern", ..good() }, "belongs to another requester"),
        (Slip { executor: "other", ..good() }, "is for another executor"),
        (Slip { resource: "llm://other", ..good() }, "is for another resource"),
        (Slip { context: costing(500), ..good() }, "is for another context"),
        (Slip { text: "another text", ..good() }, "is for another request"),
        (Slip { key: Some("another key"), ..good() }, "is for another request"),
        (Slip { lifetime: Duration::ZERO, ..good() }, "has expired"),
    ] {
        cases.push((office.mint(&slip).await, fault));
    }
    let (used, other) = (office.mint(&good()).await, office.mint(&good()).await);
    office.present(&good(), &used).await.unwrap();
    let spliced = format!("{}.{}", other.rsplit_once('.').unwrap().0, used.rsplit_once('.').unwrap().1);
    let stranger = Office::open().await.mint(&good()).await;
    cases.extend([
        (spliced, "has a wrong signature"),
        (stranger, "is not trusted"),
        (other[..other.len() / 2].to_owned(), "is malformed"),
        ("a".repeat(20_000), "is over 16 KiB"),
        (used, "was already used"),
    ]);

    for (token, fault) in cases {
        let refusal = office.present(&good(), &token).await.unwrap_err();
        assert!(refusal.message().contains(fault), "{fault}: {refusal}");
        let line = office.executor.audit.records().pop().unwrap();
        assert_eq!(line["decision_id"].as_str(), refusal.decision_id());
        assert!(line["decision"] == "deny" && line["reason"].as_str().unwrap().contains(fault));
    }
    assert_eq!(office.runs(), 1);
}

#[tokio::test]
async fn the_keys_are_read_in_both_spellings_and_places_and_never_stored() {
    let office = Office::open().await;
    let triage = office.world.member("triage");
    let short = IRONBOOK_EXTENSION.trim_start_matches("https://");
    let keys = async |prefix: &str| {
        json!({
            format!("{prefix}/agent-did"): did("triage"),
            format!("{prefix}/auth-token"): office.mint(&Slip::new("triage")).await,
            format!("{prefix}/context"): costing(1),
        })
    };
    let post = async |header: &str, outer: Value, mut inner: Value| {
        inner["skillId"] = "summarize".into();
        let message =
            json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "text"}], "metadata": inner});
        let params = json!({"message": message, "metadata": outer});
        triage.post("summarizer", "SendMessage", params, &[(header, IRONBOOK_EXTENSION)]).await
    };
    for (prefix, header) in [(short, "x-a2a-extensions"), (IRONBOOK_EXTENSION, "a2a-extensions")] {
        for (outer, inner) in [(keys(prefix).await, json!({})), (json!({}), keys(prefix).await)] {
            let (_, answer) = post(header, outer, inner).await;
            let task = &answer["result"]["task"];
            assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED", "{answer}");
            assert_eq!(task["history"][0]["metadata"], json!({"skillId": "summarize"}));
        }
    }
    for (header, outer, inner, fault) in [
        ("a2a-extensions", keys(short).await, keys(IRONBOOK_EXTENSION).await, "copies that differ"),
        ("a2a-extensions", json!({}), json!({}), "is missing"),
        ("x-other", keys(short).await, json!({}), "does not name"),
    ] {
        let (status, answer) = post(header, outer, inner).await;
        assert!(status == 403 && answer.to_string().contains(fault), "{answer}");
    }
    assert_eq!(office.runs(), 4);
}

#[tokio::test]
async fn a_did_must_be_the_peers_and_no_two_agents_share_one() {
    let office = Office::open().await;
    let token = Secret::new(office.mint(&Slip::new("intern")).await);
    let mut send: SendMessage = Message::user("text").with_skill("summarize").into();
    IronBookData::new(did("triage"), token, Default::default()).put(&mut send);
    let client = office.world.member("intern").outbound().client("summarizer").unwrap();
    let sent = client.with_extensions(Activation::requesting([IRONBOOK_EXTENSION])).send_message(send).await;
    assert!(reason(sent).contains("its DID is not that of the caller"));

    let dids = std::collections::BTreeSet::from(["ab", "a-b", "a_b", "a.b", "a/b", "aB"].map(did));
    assert_eq!(dids.len(), 6);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_a_hundred_uses_of_one_token_over_two_replicas_one_makes_a_task() {
    let office = Office::open().await;
    let slip = Slip::new("triage");
    let token = office.mint(&slip).await;
    let replicas = office.two_replicas("triage").await;
    let uses = replicas.iter().cycle().take(100).map(|client| slip.send(client, &token));
    let refusals: Vec<_> = join_all(uses).await.into_iter().filter_map(Result::err).collect();
    assert_eq!((refusals.len(), office.runs()), (99, 1));
    assert!(refusals.iter().all(|refusal| refusal.message().contains("was already used")));
}

#[tokio::test]
async fn the_score_follows_only_what_the_requester_itself_did() {
    let office = Office::open().await;
    let triage = Slip::new("triage");
    // An executor-side denial moves no score, so this only looks.
    let scores = async || {
        office.hand_off("triage", costing(101)).await.unwrap_err();
        let asked = office.rules.asked();
        json!([asked[asked.len() - 2]["trust"], asked[asked.len() - 1]["trust"]])
    };
    let token = office.mint(&triage).await;
    office.present(&triage, &token).await.unwrap();
    assert_eq!(scores().await, json!([61, 70]));

    office.present(&Slip::new("intern"), &token).await.unwrap_err();
    assert_eq!(scores().await, json!([61, 70]));

    let forbidden = || json!({"estimated_cost_cents": 1, "forbidden": true});
    let relay = office.world.member("triage");
    let pass_on = Capability::new("pass", |ctx: Context, claim: Value| async move {
        Ok(ctx.call::<_, Value>("summarizer", "summarize", "text").handoff(RESOURCE, claim).await?)
    });
    let _relay = relay.start(relay.builder().capability(pass_on)).await;
    let origin = office.world.member("intern").outbound().client("triage").unwrap();
    origin.send_message(ask("pass", forbidden())).await.unwrap();
    assert_eq!(office.rules.last()["chain"], json!([id("intern")]));
    assert_eq!(scores().await, json!([61, 70]));

    office.hand_off("triage", forbidden()).await.unwrap_err();
    assert_eq!(scores().await, json!([59, 70]));
    office.present(&triage, &token).await.unwrap_err();
    assert_eq!(scores().await, json!([49, 70]));

    for _ in 0..25 {
        office.hand_off("triage", costing(0)).await.unwrap();
    }
    assert_eq!(scores().await, json!([70, 70]));
    for _ in 0..8 {
        office.present(&triage, &token).await.unwrap_err();
    }
    assert_eq!(scores().await, json!([0, 70]));
}

#[tokio::test]
async fn the_card_declares_the_extension_only_where_handoffs_are_taken() {
    let office = Office::open().await;
    let plain = office.world.member("plain");
    let _plain = plain.serve().await;
    let transport = plain.transport();
    for (agent, is_declared) in [("summarizer", true), ("plain", false)] {
        let request = http::Request::get("/agent-card").body(Bytes::new()).unwrap();
        let body = transport.send(&id(agent), request, Repeat::Safe).await.unwrap().into_body();
        let card: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
        let extensions = card["capabilities"]["extensions"].as_array().unwrap();
        assert_eq!(extensions.iter().any(|found| found["uri"] == IRONBOOK_EXTENSION), is_declared);
    }
}

#[tokio::test]
async fn a_handoff_that_could_not_be_checked_or_charged_stops_the_start() {
    let member = crate::world::World::new().member("summarizer");
    let taker =
        || Capability::new("take", |_, _: String| async { Ok(()) }).handoff(Handoff::new("infer", RESOURCE));
    let authority: Arc<dyn Authority> = Arc::new(BuiltinAuthority::new(Arc::new(AllowAll)));
    for builder in [
        member.builder().capability(taker()),
        member.builder().capability(taker().direct_reply(|_| None)).authority(authority),
    ] {
        assert!(matches!(builder.start().await, Err(StartError::InvalidCapability { .. })));
    }
}
