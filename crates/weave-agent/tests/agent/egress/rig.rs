//! A sidecar whose upstream holds each task open and gives its token to the test, which makes the calls.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use weave_a2a::{
    AgentCard, Call, Error, Handler, Message, Request, Response, SendMessage, Server, TaskId, TraceContext,
    async_trait,
};
use weave_agent::{Capability, Context, PendingCall, RunningAgent};
use weave_sidecar::{SidecarAgent, SidecarBuilder, Upstream};
use weave_tasks::{Caller, Engine, Executor, Limits, MemoryRecords, MemoryStore, Outcome, Run};

use crate::{
    observe::Diary,
    sidecar::plain::serve,
    world::{Member, PATIENCE, World},
};

/// The text of a task that fails when its job is dropped, as that of an agent whose code has raised an error.
pub(super) const FRAGILE: &str = "fragile";

pub(super) struct Rig {
    pub(super) world: World,
    pub(super) sidecar: Member,
    pub(super) peer: Member,
    pub(super) diary: Arc<Diary>,
    pub(super) url: String,
    pub(super) http: reqwest::Client,
    jobs: Mutex<mpsc::Receiver<Job>>,
    _running: (RunningAgent, RunningAgent, AbortOnDropHandle<()>),
}

/// A task at the upstream. It ends when this is dropped.
pub(super) struct Job {
    pub(super) token: String,
    pub(super) trace: Option<TraceContext>,
    /// Has the task ask for input. With the answer it becomes a job again.
    pub(super) ask: oneshot::Sender<()>,
}

struct Plain {
    card: Arc<AgentCard>,
    engine: Engine<Holding>,
}

struct Holding(mpsc::Sender<Job>);

/// The upstream knows no owners.
#[derive(Clone)]
struct Anybody {
    token: String,
    trace: Option<TraceContext>,
}

impl Rig {
    pub(super) async fn new(require_token: bool) -> Self {
        Self::with_records(require_token, MemoryRecords::default()).await
    }

    pub(super) async fn with_records(require_token: bool, records: MemoryRecords) -> Self {
        let world = World::new();
        let (sidecar, peer) = (world.member("sidecar"), world.member("peer"));
        let inspect = Capability::new("inspect", |ctx: Context, _: Value| async move {
            let budget = ctx.budget_remaining().await?;
            Ok(json!({"chain": ctx.chain(), "attested_by": ctx.chain_attested_by(), "budget": budget}))
        });
        let diary = Arc::<Diary>::default();
        let builder = peer.builder().capabilities(peer.capabilities()).observer(diary.clone());
        let serving = peer.start(builder.capability(inspect)).await;

        let (started, jobs) = mpsc::channel(8);
        let (upstream, plain) = serve_upstream(started).await;
        let upstream = upstream.egress(([127, 0, 0, 1], 0).into());
        // Requiring it is the default.
        let upstream = if require_token { upstream } else { upstream.require_token(false) };
        let builder = sidecar.builder().records(Arc::new(records)).observer(diary.clone());
        let guarding = sidecar.start(builder.upstream(upstream)).await;
        let url = format!("http://{}", guarding.egress_addr().unwrap());
        let http = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        Self {
            world,
            sidecar,
            peer,
            diary,
            url,
            http,
            jobs: Mutex::new(jobs),
            _running: (guarding, serving, plain),
        }
    }

    /// Starts a task for `caller`, with its rights narrowed by `narrow`.
    pub(super) async fn job(
        &self,
        caller: &str,
        narrow: fn(PendingCall<Value>) -> PendingCall<Value>,
    ) -> Job {
        let call = self.world.member(caller).outbound().call("sidecar", "work", "go").timeout(PATIENCE * 4);
        tokio::spawn(narrow(call).into_future());
        self.next_job().await
    }

    /// Starts a task for a caller that signs nothing.
    pub(super) async fn plain_job(&self, caller: &Member) -> (TaskId, Job) {
        let send = SendMessage::from(Message::user("go").with_skill("work")).returning_immediately();
        let (_, answer) = caller.post("sidecar", "SendMessage", json!(send), &[]).await;
        (answer["result"]["task"]["id"].as_str().unwrap().into(), self.next_job().await)
    }

    /// A JSON-RPC request from the upstream to `peer`.
    pub(super) fn request(
        &self,
        headers: &[(&str, &str)],
        method: &str,
        params: Value,
    ) -> reqwest::RequestBuilder {
        rpc(self.http.post(format!("{}/peer", self.url)), headers, method, params)
    }

    /// Gives the result, or the error.
    pub(super) async fn call(
        &self,
        headers: &[(&str, &str)],
        method: &str,
        params: Value,
    ) -> Result<Value, Value> {
        let mut answer: Value =
            self.request(headers, method, params).send().await.unwrap().json().await.unwrap();
        answer.get("result").cloned().ok_or_else(|| answer["error"].take())
    }

    pub(super) async fn next_job(&self) -> Job {
        timeout(PATIENCE, self.jobs.lock().await.recv()).await.expect("the upstream got no task").unwrap()
    }
}

impl Job {
    pub(super) fn header(&self) -> (&'static str, &str) {
        ("x-weave-token", &self.token)
    }
}

pub(super) fn rpc(
    post: reqwest::RequestBuilder,
    headers: &[(&str, &str)],
    method: &str,
    params: Value,
) -> reqwest::RequestBuilder {
    let request = headers.iter().fold(post, |request, (name, value)| request.header(*name, *value));
    request
        .header("a2a-version", "1.0")
        .json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
}

pub(super) async fn serve_upstream(started: mpsc::Sender<Job>) -> (Upstream, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let card = json!({
        "name": "plain",
        "description": "Holds its tasks open",
        "version": "1",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "work", "name": "work", "description": "Works", "tags": ["test"]}],
    });
    let engine = Engine::new(Holding(started), Arc::new(MemoryStore::default()), Limits::default());
    let server =
        Arc::new(Server::new(Plain { card: Arc::new(serde_json::from_value(card).unwrap()), engine }));
    let serving = serve(listener, move |request| {
        let token = request.headers().get("x-weave-token").map_or("", |token| token.to_str().unwrap());
        let (server, caller) = (server.clone(), Anybody { token: token.into(), trace: None });
        async move { server.respond(caller, request).await }
    });
    (url.parse().unwrap(), serving)
}

#[async_trait]
impl Handler<Anybody> for Plain {
    async fn handle(&self, mut call: Call<Anybody>, request: Request) -> Result<Response, Error> {
        call.caller.trace = call.trace.take();
        match request {
            Request::GetAgentCard => Ok(Response::Card(self.card.clone())),
            request => self.engine.handle(call, request).await,
        }
    }
}

#[async_trait]
impl Executor for Holding {
    type Caller = Anybody;

    async fn execute(&self, Anybody { token, trace }: Anybody, run: Run) -> Outcome {
        loop {
            let (ask, asked) = oneshot::channel();
            self.0.send(Job { token: token.clone(), trace: trace.clone(), ask }).await.ok();
            if asked.await.is_err() || run.ask(Message::agent("And now?")).await.is_err() {
                return if run.message().text() == FRAGILE {
                    Outcome::failed("it broke")
                } else {
                    Outcome::completed()
                };
            }
        }
    }
}

impl Caller for Anybody {
    fn owner(&self) -> &str {
        "anybody"
    }
}
