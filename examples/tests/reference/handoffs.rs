//! One-shot tokens and budgets, where replicas share nothing but PostgreSQL.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::future::join_all;
use http_body_util::BodyExt;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use weave::{
    a2a::{IRONBOOK_EXTENSION, IronBookData, Secret, SendMessage},
    agent::{Authority, BuiltinAuthority, HandoffTerms},
    authz::AllowAll,
    prelude::*,
    transport::{ClientSettings, Directory, Repeat, Transport},
};
use weave_dev::DevCa;

use crate::{
    fleet::{id, in_time},
    postgres::Postgres,
};

const GUARDRAILS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../policies/llm_guard.rego");
const RESOURCE: &str = "llm://responses";
const DAILY_BUDGET_CENTS: u64 = 100;
const COST_CENTS: u64 = 15;

/// What the replicas of a summarizer have in common.
struct Office {
    ca: DevCa,
    database: Postgres,
    runs: Arc<AtomicUsize>,
}

/// A summarizer, with a connection from triage that reaches no other replica.
struct Desk {
    agent: RunningAgent,
    triage: Transport,
    _data: TempDir,
}

impl Office {
    async fn open() -> Self {
        let ca = DevCa::new("example.org".parse().unwrap()).unwrap();
        Self { ca, database: Postgres::new().await, runs: Arc::default() }
    }

    async fn replica(&self) -> Desk {
        let runs = self.runs.clone();
        let summarize = Capability::new("summarize", move |_: Context, text: String| {
            runs.fetch_add(1, Ordering::SeqCst);
            async move { Ok(text) }
        });
        let terms = Handoff::new("openai_infer", RESOURCE).daily_budget_cents(DAILY_BUDGET_CENTS);
        let data = TempDir::new().unwrap();
        let config = json!({
            "agent": {"name": "summarizer", "trust_domain": "example.org", "data_dir": data.path()},
            "authorization": {"rules": [{"callers": [id("triage")]}]},
            "handoff": {"policy_files": [GUARDRAILS]},
            "standing": {
                id("triage").as_str(): {"capabilities": ["delegate"], "trust": 60},
                id("summarizer").as_str(): {"capabilities": ["openai_infer"], "trust": 70},
            },
            "server": {"host": "127.0.0.1", "port": 0},
            "tasks": {"store": self.database.url()},
        });
        let (_, provider) = self.ca.identity(&id("summarizer")).unwrap();
        let agent = Agent::from_value(config).unwrap().identity_provider(Arc::new(provider));
        let agent = agent.capability(summarize.handoff(terms)).start().await.unwrap();

        let address = agent.local_addr().to_string().parse().unwrap();
        let directory = Directory::default().with_peer(id("summarizer"), address);
        let (identity, _) = self.ca.identity(&id("triage")).unwrap();
        let triage = Transport::new(identity, Arc::new(directory), ClientSettings::default());
        Desk { agent, triage, _data: data }
    }

    /// A send with a token of its own. It has no idempotency key, so a second use is a replay.
    async fn request(&self) -> SendMessage {
        let claims: Map<String, Value> = serde_json::from_value(json!({
            "model": "o4-mini", "region": "EU", "data_classification": "internal",
            "pii_detected": false, "estimated_cost_cents": COST_CENTS,
        }))
        .unwrap();
        let mut send: SendMessage = Message::user("text").with_skill("summarize").into();
        let terms = HandoffTerms::new(id("summarizer"), RESOURCE, claims.clone(), &send, None);
        let authority = BuiltinAuthority::new(Arc::new(AllowAll));
        let (identity, _provider) = self.ca.identity(&id("triage")).unwrap();
        let token = Secret::new(authority.mint(&identity, &terms).await.unwrap());
        IronBookData::new(authority.did(&id("triage")).unwrap(), token, claims).put(&mut send);
        send
    }

    fn runs(&self) -> usize {
        self.runs.load(Ordering::SeqCst)
    }
}

impl Desk {
    /// Why `send` was refused, if it was.
    async fn refusal(&self, send: &SendMessage) -> Option<String> {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": send});
        let request = http::Request::post("/")
            .header("content-type", "application/json")
            .header("a2a-version", "1.0")
            .header("a2a-extensions", IRONBOOK_EXTENSION)
            .body(body.to_string().into())
            .unwrap();
        let response = in_time(self.triage.send(&id("summarizer"), request, Repeat::Unsafe)).await.unwrap();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        let answer: Value = serde_json::from_slice(&body).unwrap();
        answer["error"]["message"].as_str().map(str::to_owned)
    }
}

/// Spreads `sends` over `desks`, all at once.
async fn refusals(desks: &[Desk], sends: &[SendMessage]) -> Vec<String> {
    let answers = sends.iter().zip(desks.iter().cycle()).map(|(send, desk)| desk.refusal(send));
    join_all(answers).await.into_iter().flatten().collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn a_token_passes_once_in_a_hundred_uses_over_two_replicas_and_stays_used_after_a_restart() {
    let office = Office::open().await;
    let (desks, send) = ([office.replica().await, office.replica().await], office.request().await);
    let refused = refusals(&desks, &vec![send.clone(); 100]).await;
    assert!(refused.iter().all(|reason| reason.contains("was already used")), "{refused:?}");
    assert_eq!((refused.len(), office.runs()), (99, 1));

    for desk in desks {
        desk.agent.stop().await;
    }
    let reason = office.replica().await.refusal(&send).await.unwrap();
    assert!(reason.contains("was already used"), "{reason}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn a_hundred_handoffs_over_two_replicas_spend_no_more_than_the_budget() {
    let office = Office::open().await;
    let desks = [office.replica().await, office.replica().await];
    let refused = refusals(&desks, &join_all((0..100).map(|_| office.request())).await).await;
    // Policy refuses those that see the budget spent, and the ledger those that lose the race for it.
    // On a busy machine, some of one caller's burst also wait too long for their turn at the policy.
    let causes =
        ["over the remaining budget", "over what is left today", "could not be evaluated", "is busy"];
    assert!(refused.iter().all(|reason| causes.iter().any(|cause| reason.contains(cause))), "{refused:?}");
    let affordable = usize::try_from(DAILY_BUDGET_CENTS / COST_CENTS).unwrap();
    assert_eq!((refused.len(), office.runs()), (100 - affordable, affordable));

    for desk in &desks {
        let reason = desk.refusal(&office.request().await).await.unwrap();
        assert!(reason.contains("over the remaining budget"), "{reason}");
    }
}
