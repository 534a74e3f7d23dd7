//! `front`, which can be restarted, calls `back` over a connection that a test can disturb.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;
use weave_a2a::{Client, ListTasks, Task, TaskId, TaskState};
use weave_agent::{Approval, ApprovalDecision, Capability, Context, OutboundSettings, RunningAgent};
use weave_tasks::{Engine, Limits, MemoryRecords, MemoryStore, Origin, Records};

use super::foreign::Idle;
use crate::{
    durable::Cable,
    world::{Member, World, ask, id, task, until},
};

/// The default limit of `front`'s calls.
pub(crate) const LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Link {
    Up,
    Down,
    /// Requests arrive, and their answers do not.
    OneWay,
}

pub(crate) struct Line {
    pub(crate) world: World,
    pub(crate) front: Member,
    pub(crate) back: Member,
    pub(crate) link: watch::Sender<Link>,
    /// Reaches `back` as `front`, whatever the link does.
    direct: Client,
    pub(crate) store: Arc<MemoryStore>,
    pub(crate) records: Arc<MemoryRecords>,
    pub(crate) limits: Limits,
    _running: (RunningAgent, AbortOnDropHandle<()>),
}

/// Dropping it is a crash: nothing more is saved.
pub(crate) struct Front {
    _agent: RunningAgent,
    cable: Arc<Cable>,
}

impl Drop for Front {
    fn drop(&mut self) {
        self.cable.is_cut.store(true, SeqCst);
    }
}

impl Line {
    pub(crate) async fn new() -> Self {
        let world = World::new();
        let (front, back) = (world.member("front"), world.member("back"));
        let deploy = Capability::new("deploy", |ctx: Context, _: Value| async move {
            let approval = Approval::of(&"deploy").approvers("spiffe://example.org/agent/reviewer");
            Ok(ctx.approval(approval).await?.is_approved())
        });
        let builder = back.builder().capabilities(back.capabilities()).capability(deploy.durable());
        let agent = back.start(builder).await;
        let apart = world.apart();
        apart.place("back", &agent);
        let direct = apart.member("front").outbound().client("back").unwrap();
        let (link, state) = watch::channel(Link::Up);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        world.place_at("back", listener.local_addr().unwrap());
        let carrying = AbortOnDropHandle::new(tokio::spawn(carry(listener, agent.local_addr(), state)));
        let (store, records, limits) =
            (Arc::default(), Arc::default(), Limits::default().lease(Duration::from_secs(1)));
        Self { world, front, back, link, direct, store, records, limits, _running: (agent, carrying) }
    }

    pub(crate) async fn start(&self, job: Capability) -> Front {
        self.start_with(LIMIT, job).await
    }

    pub(crate) async fn start_with(&self, limit: Duration, job: Capability) -> Front {
        let cable = Cable::to(&self.store);
        let builder = (self.front.builder().capability(job).task_log(cable.clone()))
            .records(self.records.clone())
            .task_limits(self.limits.clone())
            .outbound_settings(OutboundSettings::default().call_timeout(limit));
        Front { _agent: self.front.start(builder).await, cable }
    }

    pub(crate) fn alice(&self) -> Client {
        self.world.member("alice").outbound().client("front").unwrap()
    }

    pub(crate) async fn submit(&self, capability: &str, input: Value) -> TaskId {
        let job = ask("job", json!([capability, input])).returning_immediately();
        task(self.alice().send_message(job).await).id
    }

    pub(crate) async fn ended(&self, job: &TaskId) -> Task {
        let alice = self.alice();
        let read = async || alice.get_task(job.clone()).await.unwrap();
        until(async || read().await.status.state.is_terminal()).await;
        read().await
    }

    /// Waits until `front`'s latest task at `back` is in that state.
    pub(crate) async fn child_is(&self, state: TaskState) {
        until(async || self.children().await.first() == Some(&state)).await;
    }

    pub(crate) async fn children(&self) -> Vec<TaskState> {
        let page = self.direct.list_tasks(ListTasks::default()).await.unwrap();
        page.tasks.iter().map(|task| task.status.state).collect()
    }

    /// All that `front` keeps beside its tasks.
    pub(crate) async fn records(&self) -> Vec<(String, Bytes)> {
        self.records.scan("", "", usize::MAX).await.unwrap()
    }

    /// How one of alice's tasks at `front` began.
    pub(crate) async fn origin(&self, task: &TaskId) -> Origin {
        let reader = Engine::new(Idle, self.store.clone(), Limits::default());
        reader.halt();
        reader.origin(id("alice").as_str(), task).await.unwrap()
    }

    pub(crate) async fn approve(&self) {
        let desk = self.world.member("reviewer").outbound().approvals("back").unwrap();
        let request = desk.list("").await.unwrap().approvals.pop().expect("the request is gone");
        desk.decide(ApprovalDecision::approve(request.id)).await.unwrap();
    }
}

/// Calls the capability that its input names at `target`.
pub(crate) fn relay_to(target: &'static str) -> Capability {
    Capability::new("job", move |ctx: Context, (capability, input): (String, Value)| async move {
        Ok(ctx.call::<_, Value>(target, &capability, &input).await?)
    })
}

async fn carry(listener: TcpListener, to: SocketAddr, state: watch::Receiver<Link>) {
    let mut connections = JoinSet::new();
    while let Ok((mut near, _)) = listener.accept().await {
        let (mut state, current) = (state.clone(), state.clone());
        connections.spawn(async move {
            let mut far = TcpStream::connect(to).await?;
            let ((mut requests, mut to_caller), (mut answers, mut to_callee)) = (near.split(), far.split());
            let answering = async {
                let mut buffer = [0; 4096];
                while let length @ 1.. = answers.read(&mut buffer).await? {
                    if *current.borrow() == Link::OneWay {
                        std::future::pending::<()>().await;
                    }
                    to_caller.write_all(&buffer[..length]).await?;
                }
                std::io::Result::Ok(())
            };
            tokio::select! {
                biased;
                _ = state.wait_for(|link| *link == Link::Down) => Ok(()),
                done = copy(&mut requests, &mut to_callee) => done.map(drop),
                done = answering => done,
            }
        });
    }
}
