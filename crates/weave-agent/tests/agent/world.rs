//! A trust domain whose agents, policies and audit logs a test can steer and inspect.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use weave_a2a::{Event, EventStream, Message, Reply, SendMessage, Task, async_trait};
use weave_agent::{
    AgentBuilder, Capability, Context, Error, NoInput, Outbound, OutboundSettings, Roster, RunningAgent,
};
use weave_authz::{AuditLog, AuditSink, Authorizer, Changes, Enforcer, Mode, PolicyInput, Verdict};
use weave_dev::{DevCa, ManualProvider};
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_transport::{Address, ClientSettings, Repeat, ResolveError, Resolver, Transport};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn id(name: &str) -> SpiffeId {
    format!("spiffe://example.org/agent/{name}").parse().unwrap()
}

#[derive(Clone)]
pub(crate) struct World {
    pub(crate) ca: DevCa,
    addresses: Arc<Mutex<HashMap<SpiffeId, Address>>>,
}

/// One participant, which may serve, call, or both.
pub(crate) struct Member {
    pub(crate) identity: Identity,
    pub(crate) provider: ManualProvider,
    pub(crate) policy: Policy,
    pub(crate) audit: Audit,
    pub(crate) mode: Mode,
    /// `gated` sends one chunk for each permit added here.
    pub(crate) gate: Arc<Semaphore>,
    world: World,
}

impl World {
    pub(crate) fn new() -> Self {
        Self { ca: DevCa::new("example.org".parse().unwrap()).unwrap(), addresses: Arc::default() }
    }

    pub(crate) fn member(&self, name: &str) -> Member {
        let (identity, provider) = self.ca.identity(&id(name)).unwrap();
        let (policy, audit, gate) = (Policy::new(), Audit::default(), Arc::new(Semaphore::new(0)));
        Member { identity, provider, policy, audit, mode: Mode::Strict, gate, world: self.clone() }
    }

    pub(crate) fn place(&self, name: &str, agent: &RunningAgent) {
        self.place_at(name, agent.local_addr());
    }

    pub(crate) fn place_at(&self, name: &str, address: std::net::SocketAddr) {
        self.addresses.lock().insert(id(name), address.try_into().unwrap());
    }

    /// The same trust domain, with addresses of its own.
    pub(crate) fn apart(&self) -> Self {
        Self { ca: self.ca.clone(), addresses: Arc::default() }
    }
}

#[async_trait]
impl Resolver for World {
    async fn resolve(&self, id: &SpiffeId) -> Result<Address, ResolveError> {
        self.addresses.lock().get(id).cloned().ok_or(ResolveError::Unknown)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Terms {
    a: i64,
    b: i64,
}

impl Member {
    pub(crate) fn builder(&self) -> AgentBuilder {
        AgentBuilder::new("test", self.identity.clone(), self.enforcer(), self.transport())
    }

    pub(crate) async fn start(&self, builder: AgentBuilder) -> RunningAgent {
        let agent = builder.start().await.unwrap();
        self.world.place(self.identity.id().agent_name().unwrap(), &agent);
        agent
    }

    pub(crate) async fn serve(&self) -> RunningAgent {
        self.start(self.builder().capabilities(self.capabilities())).await
    }

    pub(crate) fn capabilities(&self) -> Vec<Capability> {
        let gate = self.gate.clone();
        vec![
            Capability::new("echo", |_, text: String| async { Ok(text) }).as_default(),
            Capability::new("add", |_, Terms { a, b }| async move { Ok(json!({"sum": a + b})) }),
            Capability::new("whoami", |ctx: Context, _: NoInput| async move { Ok(ctx.caller().to_string()) }),
            Capability::new("admin", |_, _: NoInput| async { Ok(true) })
                .peer("spiffe://example.org/agent/admin-*")
                .peer("spiffe://example.org/agent/root")
                .audit(weave_agent::AuditLevel::Warning),
            Capability::new("fail", |_, panics: bool| async move {
                assert!(!panics, "secret-detail");
                Err::<(), _>(Error::internal("secret-detail"))
            }),
            Capability::new("greet", |ctx: Context, _: Value| async move {
                Ok(format!("Hello, {}", ctx.ask("Who are you?").await?.text()))
            }),
            Capability::new("relay", |ctx: Context, target: String| async move {
                Ok(ctx.call::<_, String>(&target, "whoami", &()).await?)
            }),
            Capability::new("gated", move |ctx: Context, chunks: u32| {
                let gate = gate.clone();
                async move {
                    for chunk in 1..=chunks {
                        gate.acquire().await?.forget();
                        ctx.chunk(format!("{chunk},"), chunk == chunks).await?;
                    }
                    Ok(())
                }
            }),
        ]
    }

    pub(crate) fn outbound(&self) -> Outbound {
        let roster = Roster::new(self.identity.id().clone());
        Outbound::new(self.enforcer(), self.transport(), roster, OutboundSettings::default())
    }

    /// Posts JSON-RPC as a client that knows nothing of Weave would.
    pub(crate) async fn post(
        &self,
        target: &str,
        method: &str,
        params: Value,
        headers: &[(&str, &str)],
    ) -> (u16, Value) {
        let mut request =
            http::Request::post("/").header("content-type", "application/json").header("a2a-version", "1.0");
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        let request = request.body(Bytes::from(body)).unwrap();
        let transport = self.transport();
        let (head, body) = transport.send(&id(target), request, Repeat::Unsafe).await.unwrap().into_parts();
        (head.status.as_u16(), serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap())
    }

    pub(crate) fn enforcer(&self) -> Enforcer {
        Enforcer::new(Arc::new(self.policy.clone()), self.mode, AuditLog::new(self.audit.clone()))
    }

    pub(crate) fn transport(&self) -> Transport {
        let settings = ClientSettings::default().backoff(Duration::from_millis(5), Duration::from_millis(20));
        Transport::new(self.identity.clone(), Arc::new(self.world.clone()), settings)
    }
}

type Rule = Box<dyn Fn(&PolicyInput) -> Verdict + Send>;

/// Allows everything until told otherwise, and keeps what it was asked.
#[derive(Clone)]
pub(crate) struct Policy {
    rule: Arc<Mutex<Rule>>,
    asked: Arc<Mutex<Vec<Value>>>,
    revision: Arc<Mutex<Option<String>>>,
    changes: watch::Sender<()>,
}

impl Policy {
    fn new() -> Self {
        Self {
            rule: Arc::new(Mutex::new(Box::new(|_| Verdict::allow()))),
            asked: Arc::default(),
            revision: Arc::default(),
            changes: Default::default(),
        }
    }

    pub(crate) fn set(&self, rule: impl Fn(&PolicyInput) -> Verdict + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
        self.changes.send_replace(());
    }

    /// Allows everything, under this version.
    pub(crate) fn revise(&self, revision: &'static str) {
        *self.revision.lock() = Some(revision.into());
        self.set(move |_| Verdict::allow().with_revision(revision));
    }

    pub(crate) fn deny_all(&self) {
        self.set(|_| Verdict::denied().with_reason("closed today"));
    }

    pub(crate) fn allow_all(&self) {
        self.set(|_| Verdict::allow());
    }

    pub(crate) fn asked(&self) -> Vec<Value> {
        self.asked.lock().clone()
    }

    pub(crate) fn last(&self) -> Value {
        self.asked().pop().unwrap()
    }
}

#[async_trait]
impl Authorizer for Policy {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        self.asked.lock().push(json!(input));
        (self.rule.lock())(input)
    }

    fn current_revision(&self) -> Option<String> {
        self.revision.lock().clone()
    }

    fn changes(&self) -> Changes {
        Changes::announced(self.changes.subscribe())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Audit {
    records: Arc<Mutex<Vec<Value>>>,
    pub(crate) broken: Arc<Mutex<bool>>,
}

impl Audit {
    /// The decisions, and what approvals add to them.
    pub(crate) fn records(&self) -> Vec<Value> {
        let is_kept =
            |record: &Value| record["decision_id"].is_string() && record["event_type"] != "CAPABILITY_CALL";
        self.everything().into_iter().filter(is_kept).collect()
    }

    pub(crate) fn everything(&self) -> Vec<Value> {
        self.records.lock().clone()
    }
}

impl AuditSink for Audit {
    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        if *self.broken.lock() {
            return Err(io::Error::other("disk full"));
        }
        self.records.lock().push(serde_json::from_slice(line)?);
        Ok(())
    }
}

pub(crate) fn ask(capability: &str, input: Value) -> SendMessage {
    Message::user(input).with_skill(capability).into()
}

pub(crate) fn task(reply: Result<Reply, weave_a2a::Error>) -> Task {
    reply.unwrap().into_task().unwrap()
}

pub(crate) async fn next(events: &mut EventStream) -> Option<Result<Event, weave_a2a::Error>> {
    tokio::time::timeout(PATIENCE, events.next()).await.expect("the stream stalled")
}

pub(crate) async fn until(condition: impl AsyncFn() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect("the condition never held");
}
