//! An A2A agent with no identity, no policy and no owners, which keeps all that it is sent.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::HeaderMap;
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;
use weave_a2a::{
    Artifact, Binding, Body, CARD_PATH, Call, ContextId, Error, ErrorKind, Handler, ListTasks, Message, Part,
    Reply, Request, Response, SendMessage, Server, Task, TaskId, async_trait,
};
use weave_sidecar::Upstream;
use weave_tasks::{Engine, Executor, Limits, MemoryStore, Outcome, Run, RunError};

const OWNER: &str = "anybody";

type Answer = BoxFuture<'static, Result<Response, Error>>;
type Intercept = Box<dyn Fn(&Request, Answer) -> Answer + Send>;

pub(super) struct Plain {
    pub(super) address: SocketAddr,
    pub(super) state: Arc<State>,
    engine: Engine<Skills>,
    serving: Option<AbortOnDropHandle<()>>,
}

pub(super) struct State {
    /// While it is null, the agent seems not to have started.
    pub(super) card: Mutex<Value>,
    /// `count` sends one chunk for each permit added here.
    pub(super) gate: Semaphore,
    /// Replaces the context of every new task.
    pub(super) fixed_context: Mutex<Option<ContextId>>,
    /// Once set, unary answers call every task `1`, and this is the one that the name last went to.
    pub(super) only_task: Mutex<Option<TaskId>>,
    /// Once set, every request but the card's gets a web page with this status.
    pub(super) page: Mutex<Option<u16>>,
    intercept: Mutex<Intercept>,
    heard: Mutex<Vec<(HeaderMap, Request)>>,
    notes: Mutex<Vec<(ContextId, String)>>,
}

struct Door(Arc<State>, Engine<Skills>);

struct Skills(Arc<State>);

impl Plain {
    /// Its card offers `binding` alone.
    pub(super) async fn start(binding: Binding, streams: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(State {
            card: Mutex::new(card(&format!("http://{address}"), binding, streams)),
            gate: Semaphore::new(0),
            fixed_context: Mutex::default(),
            only_task: Mutex::default(),
            page: Mutex::default(),
            intercept: Mutex::new(Box::new(|_, usual| usual)),
            heard: Mutex::default(),
            notes: Mutex::default(),
        });
        let engine = Engine::new(Skills(state.clone()), Arc::new(MemoryStore::default()), Limits::default());
        let mut plain = Self { address, state, engine, serving: None };
        plain.open(listener);
        plain
    }

    pub(super) fn open(&mut self, listener: TcpListener) {
        let (server, shown) =
            (Arc::new(Server::new(Door(self.state.clone(), self.engine.clone()))), self.state.clone());
        self.serving = Some(serve(listener, move |request| {
            let (server, card) = (server.clone(), shown.card.lock().to_string());
            let page = *shown.page.lock();
            async move {
                if request.uri().path() != CARD_PATH {
                    if let Some(status) = page {
                        let page =
                            http::Response::builder().status(status).header("location", "/secret-path/");
                        return page.body(Body::new("<p>secret-detail".to_owned())).unwrap();
                    }
                    return server.respond(request.headers().clone(), request).await;
                }
                http::Response::new(Body::new(Full::new(Bytes::from(card))))
            }
        }));
    }

    /// Refuses connections from now on. The socket keeps the port from other tests.
    pub(super) async fn close(&mut self) -> TcpSocket {
        let serving = self.serving.take().unwrap();
        serving.abort();
        serving.await.ok();
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(self.address).unwrap();
        socket
    }

    /// From now on `intercept` answers each request. It gets the usual answer, which does nothing until awaited.
    pub(super) fn intercept(&self, intercept: impl Fn(&Request, Answer) -> Answer + Send + 'static) {
        *self.state.intercept.lock() = Box::new(intercept);
    }

    pub(super) fn upstream(&self) -> Upstream {
        format!("http://{}", self.address).parse().unwrap()
    }

    /// Every request but those for the card.
    pub(super) fn heard(&self) -> Vec<(HeaderMap, Request)> {
        self.state.heard.lock().clone()
    }

    pub(super) fn sends(&self) -> Vec<SendMessage> {
        self.heard().iter().filter_map(|(_, request)| request.as_send().cloned()).collect()
    }

    pub(super) async fn tasks(&self) -> Vec<Task> {
        let list = Request::ListTasks(ListTasks::default());
        match self.engine.handle(Call::new(OWNER.to_owned()), list).await.unwrap() {
            Response::Tasks(page) => page.tasks,
            _ => panic!("not a listing"),
        }
    }
}

/// Serves plain HTTP until the handle is dropped.
pub(crate) fn serve<F: Future<Output = http::Response<Body>> + Send + 'static>(
    listener: TcpListener,
    respond: impl Fn(http::Request<Incoming>) -> F + Clone + Send + 'static,
) -> AbortOnDropHandle<()> {
    let service = service_fn(move |request| {
        let response = respond(request);
        async move { Ok::<_, Infallible>(response.await) }
    });
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
        }
    }))
}

fn card(url: &str, binding: Binding, streams: bool) -> Value {
    let skills = ["echo", "recall", "count", "greet", "reply", "refuse", "raise", "decline", "gather"];
    let mut card = json!({
        "name": "plain",
        "description": "Knows no owners",
        "version": "7",
        "documentationUrl": format!("{url}/docs"),
        "capabilities": {"streaming": streams, "pushNotifications": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": skills.map(|id| json!({"id": id, "name": id, "description": format!("Does {id}"), "tags": ["a"]})),
    });
    let interface = |name| json!([{"url": url, "protocolBinding": name, "protocolVersion": "1.0"}]);
    match binding {
        Binding::JsonRpcV0_3 => (card["url"], card["protocolVersion"]) = (url.into(), "0.3.0".into()),
        Binding::Rest => card["supportedInterfaces"] = interface("HTTP+JSON"),
        _ => card["supportedInterfaces"] = interface("JSONRPC"),
    }
    card
}

#[async_trait]
impl Handler<HeaderMap> for Door {
    async fn handle(&self, call: Call<HeaderMap>, request: Request) -> Result<Response, Error> {
        self.0.heard.lock().push((call.caller.clone(), request.clone()));
        let usual = Self(self.0.clone(), self.1.clone()).answer(call, request.clone()).boxed();
        let answer = self.0.intercept.lock()(&request, usual);
        answer.await
    }
}

impl Door {
    async fn answer(self, call: Call<HeaderMap>, mut request: Request) -> Result<Response, Error> {
        if let Request::SendMessage(send) | Request::SendStreamingMessage(send) = &mut request {
            match send.message.skill()? {
                Some("refuse") => return Err(Error::new(ErrorKind::InvalidParams, "secret-detail")),
                Some("raise") => return Err(Error::new(ErrorKind::Internal, "secret-detail")),
                _ => {}
            }
            if let Some(fixed) = self.0.fixed_context.lock().clone() {
                send.message.context_id = Some(fixed);
            }
        }
        let only_task = self.0.only_task.lock().clone();
        if let (Request::GetTask(get), Some(real)) = (&mut request, &only_task) {
            get.id = real.clone();
        }
        let mut response = self.1.handle(call.with_caller(OWNER.to_owned()), request).await?;
        if let (Response::Reply(Reply::Task(task)) | Response::Task(task), Some(_)) =
            (&mut response, only_task)
        {
            *self.0.only_task.lock() = Some(std::mem::replace(&mut task.id, "1".into()));
        }
        Ok(response)
    }
}

#[async_trait]
impl Executor for Skills {
    type Caller = String;

    async fn execute(&self, _: String, run: Run) -> Outcome {
        self.work(&run).await.unwrap_or_else(|error| Outcome::failed(error.to_string()))
    }

    fn reply(&self, _: &String, message: &Message) -> Option<Message> {
        (message.skill().ok()? == Some("reply")).then(|| Message::agent("at once"))
    }
}

impl Skills {
    async fn work(&self, run: &Run) -> Result<Outcome, RunError> {
        let text = run.message().text();
        let answer = match run.message().skill().unwrap() {
            Some("recall") => {
                let mut notes = self.0.notes.lock();
                notes.push((run.context_id().clone(), text));
                notes
                    .iter()
                    .filter(|note| note.0 == *run.context_id())
                    .map(|note| format!("{};", note.1))
                    .collect()
            }
            Some("count") => {
                for chunk in 1..=3 {
                    self.0.gate.acquire().await.unwrap().forget();
                    run.artifact(artifact(format!("{chunk},")), chunk == 3).await?;
                }
                return Ok(Outcome::completed());
            }
            Some("greet") => format!("Hello, {}", run.ask(Message::agent("Who are you?")).await?.text()),
            Some("gather") => text + &run.next_message().await?.text() + &run.next_message().await?.text(),
            Some("decline") => return Ok(Outcome::rejected("not today")),
            _ => text,
        };
        Ok(Outcome::completed().with_artifact(artifact(answer)))
    }
}

fn artifact(text: String) -> Artifact {
    let mut artifact = Artifact::default();
    (artifact.artifact_id, artifact.parts) = ("answer".into(), vec![Part::from(text)]);
    artifact
}
