//! Writes made to order. Only an engine makes a head, so each is a real one with some members changed.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};
use weave_a2a::{Call, Handler, Message, Request, Response, TaskState, Timestamp, async_trait};
use weave_tasks::{
    Engine, Executor, Limits, MemoryStore, Outcome, Run, TaskLog,
    log::{Head, Write},
};

use super::ALICE;
use crate::contract::{HOUR, past};

#[derive(Clone)]
pub(super) struct Draft {
    head: Value,
    entries: Vec<Bytes>,
    key: Option<String>,
}

struct Idle;

#[async_trait]
impl Executor for Idle {
    type Caller = String;

    async fn execute(&self, _: String, _: Run) -> Outcome {
        Outcome::completed()
    }
}

impl Draft {
    pub(super) async fn blank() -> Result<Self> {
        let log = Arc::new(MemoryStore::default());
        let engine = Engine::new(Idle, log.clone(), Limits::default());
        let send = Request::SendMessage(Message::user("hello").into());
        let response = engine.handle(Call::new(ALICE.to_owned()), send).await;
        engine.halt();
        let Response::Reply(reply) = response? else { bail!("the engine did not reply") };
        let task = reply.into_task().context("the engine made no task")?;
        let head = serde_json::to_value(log.head(ALICE, &task.id).await?)?;

        let draft = Self { head, entries: Vec::new(), key: None };
        let empty = draft.set("version", 1).set("length", 0).set("bytes", 0).set("lease", ());
        Ok(empty.set("entry_time", past(0)).status(TaskState::Working, past(0)).append(["first"]))
    }

    /// The write after this one.
    pub(super) fn next(&self) -> Self {
        Self { head: self.head.clone(), entries: Vec::new(), key: None }.raise("version", 1)
    }

    pub(super) fn set(mut self, member: &str, value: impl Serialize) -> Self {
        self.head[member] = json!(value);
        self
    }

    pub(super) fn append(self, entries: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        entries.into_iter().map(Into::into).fold(self, |mut draft, entry| {
            draft.entries.push(entry.clone());
            draft.raise("length", 1).raise("bytes", entry.len() as u64)
        })
    }

    pub(super) fn claiming(self, key: &str) -> Self {
        Self { key: Some(key.to_owned()), ..self }
    }

    pub(super) fn status(self, state: TaskState, since: Timestamp) -> Self {
        self.set("state", state).set("status_time", since)
    }

    pub(super) fn leased_to(self, runner: &str) -> Self {
        self.set("lease", json!({"runner": runner, "epoch": 1}))
    }

    pub(super) fn asking(self, request: Value) -> Self {
        let expires_at = Timestamp::now().after(HOUR);
        self.set("approvals", json!([{"id": "a", "expires_at": expires_at, "note": Message::agent("waiting"), "standing": {"open": request}}]))
    }

    /// Gives it a child task, which is left to cancel when it ends.
    pub(super) fn with_child(self) -> Self {
        self.set("children", [weave_tasks::Child::new("agent", "action", "child".into())])
    }

    pub(super) fn head(&self) -> Result<Head> {
        Ok(serde_json::from_value(self.head.clone())?)
    }

    pub(super) fn write(&self) -> Result<Write> {
        let mut write = Write::new(self.head()?, self.entries.clone());
        let digest: Vec<u8> = (0..32).map(|index| index * 8).collect();
        let claim = |key| json!({"key": key, "task": self.head["id"], "digest": digest, "length": self.head["length"]});
        write.claim = self.key.as_ref().map(claim).map(serde_json::from_value).transpose()?;
        Ok(write)
    }

    fn raise(self, member: &str, by: u64) -> Self {
        let raised = self.head[member].as_u64().map(|count| count + by);
        self.set(member, raised)
    }
}
