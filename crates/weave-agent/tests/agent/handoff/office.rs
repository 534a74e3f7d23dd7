//! A summarizer that takes handoffs, and the means to make tokens by hand.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use weave_a2a::{
    Activation, Client, Error, IRONBOOK_EXTENSION, IronBookData, Message, Reply, Secret, SendMessage,
};
use weave_agent::{Authority, CallError, Capability, Context, Handoff, HandoffTerms, Roster, RunningAgent};
use weave_authz::{AllowAll, Mode, PolicyInput, Verdict};
use weave_handoff::BuiltinAuthority;
use weave_tasks::{MemoryRecords, MemoryStore};

use crate::world::{Member, Policy, World, id};

pub(super) const RESOURCE: &str = "llm://responses";

pub(super) struct Office {
    pub(super) world: World,
    pub(super) executor: Member,
    /// The authority's policy.
    pub(super) rules: Policy,
    runs: Arc<AtomicUsize>,
    records: Arc<MemoryRecords>,
    log: Arc<MemoryStore>,
    replicas: Mutex<Vec<RunningAgent>>,
}

/// What a token is made for, or what a send says.
pub(super) struct Slip {
    pub(super) signer: &'static str,
    pub(super) executor: &'static str,
    pub(super) resource: &'static str,
    pub(super) context: Value,
    pub(super) text: &'static str,
    pub(super) key: Option<&'static str>,
    pub(super) lifetime: Duration,
}

impl Office {
    pub(super) async fn open() -> Self {
        Self::in_mode(Mode::Strict).await
    }

    pub(super) async fn in_mode(mode: Mode) -> Self {
        let world = World::new();
        let (mut executor, rules) = (world.member("summarizer"), world.member("rules").policy);
        executor.mode = mode;
        rules.set(judge);
        let (runs, records, log, replicas) = Default::default();
        let office = Self { world, executor, rules, runs, records, log, replicas };
        office.add_replica().await;
        office
    }

    /// Later connections go to the new one.
    async fn add_replica(&self) {
        let runs = self.runs.clone();
        let summarize = Capability::new("summarize", move |ctx: Context, text: String| {
            runs.fetch_add(1, Ordering::SeqCst);
            async move {
                if let Ok(cents) = text.parse() {
                    ctx.handoff_cost(cents);
                }
                Ok(json!(ctx.handoff_context()))
            }
        });
        let slow = Capability::new("slow", |ctx: Context, _: String| async move {
            ctx.ask("Go on?").await?;
            ctx.handoff_cost(5);
            Ok(json!(ctx.handoff_context()))
        });
        let handoff = || {
            Handoff::new("infer", RESOURCE).daily_budget_cents(100).knows(|_, context| {
                context.insert("region".into(), "EU".into());
            })
        };
        let roster = Roster::new(id("summarizer"))
            .with_standing(id("summarizer"), vec!["infer".into()], Some(70))
            .with_standing(id("triage"), vec!["delegate".into()], Some(60))
            .with_standing(id("intern"), vec!["infer".into()], Some(90));
        let builder = (self.executor.builder().roster(roster))
            .capabilities(vec![summarize.handoff(handoff()), slow.durable().handoff(handoff())])
            .authority(Arc::new(BuiltinAuthority::new(Arc::new(self.rules.clone()))))
            .records(self.records.clone())
            .task_log(self.log.clone());
        let replica = self.executor.start(builder).await;
        self.replicas.lock().push(replica);
    }

    /// A client of each, which goes on using the connection that it has.
    pub(super) async fn two_replicas(&self, caller: &str) -> [Client; 2] {
        let first = self.plain_client(caller);
        first.card().await.unwrap();
        self.add_replica().await;
        [first, self.plain_client(caller)]
    }

    pub(super) fn runs(&self) -> usize {
        self.runs.load(Ordering::SeqCst)
    }

    pub(super) async fn hand_off(&self, caller: &str, context: Value) -> Result<Value, CallError> {
        self.world
            .member(caller)
            .outbound()
            .call("summarizer", "summarize", "text")
            .handoff(RESOURCE, context)
            .await
    }

    pub(super) async fn mint(&self, slip: &Slip) -> String {
        let terms =
            HandoffTerms::new(id(slip.executor), slip.resource, slip.claim(), &slip.message(), slip.key);
        let authority = BuiltinAuthority::new(Arc::new(AllowAll)).token_lifetime(slip.lifetime);
        authority.mint(&self.world.member(slip.signer).identity, &terms).await.unwrap()
    }

    pub(super) async fn present(&self, slip: &Slip, token: &str) -> Result<Reply, Error> {
        slip.send(&self.plain_client(slip.signer), token).await
    }

    fn plain_client(&self, caller: &str) -> Client {
        Client::new(Plain(self.world.member(caller).transport()))
    }
}

/// Speaks JSON-RPC and adds nothing: no chain, and no idempotency key of its own.
struct Plain(weave_transport::Transport);

#[weave_a2a::async_trait]
impl weave_a2a::Handler<()> for Plain {
    async fn handle(
        &self,
        call: weave_a2a::Call<()>,
        request: weave_a2a::Request,
    ) -> Result<weave_a2a::Response, Error> {
        use http_body_util::BodyExt;

        let Some(send) = request.as_send() else {
            self.0.connect(&id("summarizer")).await.unwrap();
            return Ok(weave_a2a::Response::Card(Default::default()));
        };
        let mut request = (http::Request::post("/").header("content-type", "application/json"))
            .header("a2a-version", "1.0")
            .header("a2a-extensions", call.extensions.requested().join(","));
        if let Some(key) = call.idempotency_key {
            request = request.header("idempotency-key", key);
        }
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": send}).to_string();
        let (target, request) = (id("summarizer"), request.body(body.into()).unwrap());
        let response = self.0.send(&target, request, weave_transport::Repeat::Unsafe).await.unwrap();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        let mut answer: Value = serde_json::from_slice(&body).unwrap();
        if let Some(error) = answer.get("error") {
            let decision = error["data"][0]["metadata"]["decisionId"].as_str().unwrap_or_default();
            return Err(Error::denied(error["message"].as_str().unwrap(), decision));
        }
        let task = serde_json::from_value(answer["result"]["task"].take()).unwrap();
        Ok(weave_a2a::Response::Reply(Reply::Task(task)))
    }
}

impl Slip {
    pub(super) fn new(signer: &'static str) -> Self {
        let (context, lifetime) = (costing(1), Duration::from_secs(60));
        Self {
            signer,
            executor: "summarizer",
            resource: RESOURCE,
            context,
            text: "text",
            key: None,
            lifetime,
        }
    }

    pub(super) async fn send(&self, client: &Client, token: &str) -> Result<Reply, Error> {
        let mut send = self.message();
        IronBookData::new(did(self.signer), Secret::new(token), self.claim()).put(&mut send);
        let client = self.key.map_or_else(|| client.clone(), |key| client.with_idempotency_key(key));
        client.with_extensions(Activation::requesting([IRONBOOK_EXTENSION])).send_message(send).await
    }

    fn message(&self) -> SendMessage {
        Message::user(self.text).with_skill("summarize").into()
    }

    fn claim(&self) -> Map<String, Value> {
        self.context.as_object().unwrap().clone()
    }
}

fn judge(input: &PolicyInput) -> Verdict {
    let cents = |key: &str| input.context().get(key).and_then(Value::as_u64);
    if !input.capabilities().iter().any(|granted| granted == input.action()) {
        Verdict::denied().with_reason(format!("{} is not granted", input.action()))
    } else if input.context().contains_key("forbidden") {
        Verdict::denied().with_reason("forbidden")
    } else if input.action() == "infer" && cents("estimated_cost_cents") > Some(100) {
        Verdict::denied().with_reason("too dear")
    } else {
        Verdict::allow()
    }
}

pub(super) fn did(name: &str) -> String {
    BuiltinAuthority::new(Arc::new(AllowAll)).did(&id(name)).unwrap()
}

pub(super) fn costing(cents: u64) -> Value {
    json!({"estimated_cost_cents": cents})
}

pub(super) fn reason<T: std::fmt::Debug>(outcome: Result<T, impl ToString>) -> String {
    outcome.unwrap_err().to_string()
}
