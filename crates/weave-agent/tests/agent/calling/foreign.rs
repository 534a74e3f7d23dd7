//! Agents that have a SPIFFE identity and are not built on Weave.

use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use weave_a2a::{
    AgentCard, AgentInterface, Call, Error, Event, Handler, ListTasks, Reply, Request, Response, Task,
    TaskState, Update, async_trait,
};
use weave_tasks::{Engine, Executor, Limits, MemoryStore, Outcome, Run};
use weave_transport::{Listener, Server, ServerSettings};

use crate::world::{Member, World};

const OWNER: &str = "anybody";

struct Carded<H> {
    streams: bool,
    extensions: &'static [&'static str],
    inner: H,
}

/// Plays the events that it is sent as input, and keeps the task that they add up to.
#[derive(Default)]
pub(crate) struct Player(Mutex<Task>);

/// Its tasks work until they are canceled. Each send's answer waits for a permit.
pub(crate) struct Endless {
    engine: Engine<Idle>,
    pub(crate) answers: Semaphore,
}

pub(super) struct Idle;

pub(crate) async fn serve(world: &World, member: &Member, streams: bool, inner: impl Handler<()>) -> Server {
    serve_declaring(world, member, streams, &[], inner).await
}

pub(super) async fn serve_declaring(
    world: &World,
    member: &Member,
    streams: bool,
    extensions: &'static [&'static str],
    inner: impl Handler<()>,
) -> Server {
    let (address, identity) = ("127.0.0.1:0".parse().unwrap(), member.identity.clone());
    let listener = Listener::bind(address, identity, ServerSettings::default()).await.unwrap();
    let bindings = Arc::new(weave_a2a::Server::new(Carded { streams, extensions, inner }));
    let server = listener.serve(move |_, request| {
        let bindings = bindings.clone();
        async move { bindings.respond((), request).await }
    });
    world.place_at(member.identity.id().agent_name().unwrap(), server.local_addr());
    server
}

#[async_trait]
impl<H: Handler<()>> Handler<()> for Carded<H> {
    async fn handle(&self, call: Call<()>, request: Request) -> Result<Response, Error> {
        if request != Request::GetAgentCard {
            return self.inner.handle(call, request).await;
        }
        let mut card = AgentCard::default();
        card.supported_interfaces = vec![AgentInterface::new("https://127.0.0.1/", "JSONRPC", "1.0")];
        card.capabilities.streaming = Some(self.streams);
        let declared = self.extensions.iter().map(|uri| serde_json::from_value(json!({"uri": uri})).unwrap());
        card.capabilities.extensions.extend(declared);
        Ok(Response::Card(card.into()))
    }
}

#[async_trait]
impl Handler<()> for Player {
    async fn handle(&self, _: Call<()>, request: Request) -> Result<Response, Error> {
        if let Request::GetTask(get) = &request {
            return Ok(Response::Task(self.0.lock().clone().with_history_length(get.history_length)));
        }
        let send = request.as_send().ok_or_else(|| Error::unsupported(&request))?;
        let events: Vec<Update> = serde_json::from_value(send.message.value()).unwrap();
        let mut task = Task::default();
        task.extend(events.clone());
        *self.0.lock() = task.clone();
        let shown = |task: Task| task.with_history_length(send.configuration.history_length);
        if request.is_streaming() {
            let events = events.into_iter().map(|update| match update {
                Update::Task(task) => Update::Task(shown(task)),
                other => other,
            });
            let events: Vec<_> = events.map(|update| Ok(Event::new(None, update))).collect();
            return Ok(Response::Stream(stream::iter(events).boxed()));
        }
        Ok(Response::Reply(match &events[0] {
            Update::Message(message) => Reply::Message(message.clone()),
            _ => Reply::Task(shown(task)),
        }))
    }
}

impl Endless {
    pub(crate) fn new(answers: usize) -> Arc<Self> {
        let engine = Engine::new(Idle, Arc::new(MemoryStore::default()), Limits::default());
        Arc::new(Self { engine, answers: Semaphore::new(answers) })
    }

    pub(crate) async fn states(&self) -> Vec<TaskState> {
        let list = Request::ListTasks(ListTasks::default());
        let Ok(Response::Tasks(page)) = self.engine.handle(Call::new(OWNER.into()), list).await else {
            panic!("no listing")
        };
        page.tasks.iter().map(|task| task.status.state).collect()
    }
}

#[async_trait]
impl Handler<()> for Endless {
    async fn handle(&self, _: Call<()>, request: Request) -> Result<Response, Error> {
        let is_send = request.as_send().is_some();
        let response = self.engine.handle(Call::new(OWNER.into()), request).await;
        if is_send {
            self.answers.acquire().await.unwrap().forget();
        }
        response
    }
}

#[async_trait]
impl Executor for Idle {
    type Caller = String;

    async fn execute(&self, _: String, _: Run) -> Outcome {
        std::future::pending().await
    }
}

pub(super) fn said(parts: Value) -> Value {
    json!({"messageId": "m", "role": "ROLE_AGENT", "parts": parts})
}
