//! A sidecar named `worker` in front of a plain agent, with a store that outlives it.

use std::{sync::Arc, time::Duration};

use weave_a2a::{Binding, Client, EventStream, Message, SendMessage, Task, TaskState};
use weave_agent::{AgentBuilder, RunningAgent};
use weave_sidecar::{SidecarBuilder, Upstream};
use weave_tasks::{MemoryRecords, MemoryStore};

use super::plain::Plain;
use crate::{
    durable::Cable,
    world::{Member, PATIENCE, World, next, task},
};

const DRAIN_TIME: Duration = Duration::from_secs(4);

pub(super) struct Rig {
    pub(super) world: World,
    pub(super) sidecar: Member,
    pub(super) plain: Plain,
    pub(super) running: Option<RunningAgent>,
    store: Arc<MemoryStore>,
    pub(super) records: Arc<MemoryRecords>,
}

impl Rig {
    pub(super) async fn new() -> Self {
        Self::of(Binding::JsonRpc, true).await
    }

    pub(super) async fn of(binding: Binding, streams: bool) -> Self {
        let (world, plain) = (World::new(), Plain::start(binding, streams).await);
        let mut rig = Self {
            sidecar: world.member("worker"),
            world,
            plain,
            running: None,
            store: Arc::default(),
            records: Arc::default(),
        };
        rig.restart().await;
        rig
    }

    pub(super) async fn restart(&mut self) {
        self.restart_with(AgentBuilder::upstream).await;
    }

    pub(super) async fn restart_with(&mut self, set_up: impl FnOnce(AgentBuilder, Upstream) -> AgentBuilder) {
        self.stop().await;
        let builder = self
            .sidecar
            .builder()
            .drain_timeout(DRAIN_TIME)
            .task_log(Cable::to(&self.store))
            .records(self.records.clone());
        self.running = Some(self.sidecar.start(set_up(builder, self.plain.upstream())).await);
    }

    pub(super) async fn stop(&mut self) {
        if let Some(running) = self.running.take() {
            running.stop().await;
        }
    }

    pub(super) fn client(&self, name: &str) -> Client {
        self.world.member(name).outbound().client("worker").unwrap()
    }

    /// Starts `count`, and follows it through its first chunk.
    pub(super) async fn counting(&self, client: &Client) -> (Task, EventStream) {
        let (mut events, mut task) =
            (client.send_streaming_message(say("count", "go")).await.unwrap(), Task::default());
        self.plain.state.gate.add_permits(1);
        follow(&mut events, &mut task, |task| task.output() == "1,").await;
        (task, events)
    }
}

pub(super) fn say(skill: &str, text: &str) -> Message {
    Message::user(text).with_skill(skill)
}

pub(super) async fn send(client: &Client, send: impl Into<SendMessage>) -> Task {
    task(tokio::time::timeout(PATIENCE, client.send_message(send)).await.expect("the task never settled"))
}

pub(super) async fn follow(events: &mut EventStream, task: &mut Task, is_far_enough: impl Fn(&Task) -> bool) {
    while !is_far_enough(task) {
        task.apply(
            next(events).await.unwrap_or_else(|| panic!("the stream ended at {task:?}")).unwrap().update,
        );
    }
}

pub(super) fn has_ended(task: &Task) -> bool {
    task.status.state.is_terminal()
}

#[track_caller]
pub(super) fn assert_done(task: &Task, output: &str) {
    assert_eq!((task.status.state, task.output()), (TaskState::Completed, output.into()), "{task:?}");
}
