//! Whose the tasks and contexts at other agents are.
//!
//! A peer sees one caller, the sidecar, and so would let any of the upstream's calls reach all of them.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weave_a2a::{
    ContextId, Error, ErrorKind, EventStream, Message, Reply, Response, TaskId, TaskState, Timestamp,
};
use weave_agent::Bookmarks;
use weave_client::{ChildOrigin, ParentTask};
use weave_guard::jws;
use weave_id::SpiffeId;
use weave_tasks::Records;

use super::table::{RecordTable, Row};

const RETENTION: Option<Duration> = Some(Duration::from_secs(30 * 24 * 60 * 60));
const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;

#[derive(Clone)]
pub(super) struct Children {
    tasks: RecordTable,
    contexts: RecordTable,
    bookmarks: Bookmarks,
    own_id: SpiffeId,
}

/// What one owner has at one peer.
#[derive(Clone)]
pub(super) struct OwnedChildren {
    all: Children,
    peer: SpiffeId,
    owner: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Child {
    owner: String,
    origin: ChildOrigin,
    /// Its last use, as for a conversation.
    #[serde(default)]
    day: i64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_ended: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Conversation {
    owner: String,
    /// Its last use, coarse so that most uses write nothing.
    day: i64,
    /// Whether the peer made it up, and no message has named it since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unused: bool,
}

impl Row for Child {
    fn evictable_of(&self) -> Option<&str> {
        self.has_ended.then_some(&self.owner)
    }
}

impl Row for Conversation {
    fn evictable_of(&self) -> Option<&str> {
        self.is_unused.then_some(&self.owner)
    }
}

impl Children {
    pub(super) fn new(records: Arc<dyn Records>, own_id: &SpiffeId) -> Self {
        Self {
            tasks: RecordTable::new(records.clone(), "task", own_id),
            contexts: RecordTable::new(records.clone(), "context", own_id),
            bookmarks: Bookmarks(records),
            own_id: own_id.clone(),
        }
    }

    /// An owner is a caller with its whole chain. Calls with no token have an owner of their own.
    pub(super) fn owned(&self, peer: &SpiffeId, parent_task: Option<&ParentTask>) -> OwnedChildren {
        let owner =
            json!(parent_task.map(|parent_task| (&parent_task.caller, &parent_task.delegation.behalf)));
        OwnedChildren {
            all: self.clone(),
            peer: peer.clone(),
            owner: jws::digest(owner.to_string().as_bytes()),
        }
    }
}

impl OwnedChildren {
    /// Keeps a key that the upstream reuses from finding another owner's task.
    pub(super) fn idempotency_key(&self, key: &str) -> String {
        jws::digest(format!("{} {}", self.owner, self.name(key)).as_bytes())
    }

    /// What the task was started for. Another's looks exactly like none.
    pub(super) async fn origin(&self, task: &TaskId) -> Result<ChildOrigin, Error> {
        let child = self.find(task).await?.ok_or_else(Error::task_not_found)?;
        if child.day != today() {
            self.claim_task(&child.origin, task, None).await?;
        }
        Ok(child.origin)
    }

    /// Refuses a message that refers to another's task or joins another's context.
    pub(super) async fn admit(&self, message: &Message) -> Result<(), Error> {
        for task in &message.reference_task_ids {
            self.origin(task).await?;
        }
        match &message.context_id {
            Some(context) if !self.claim_context(context, true).await? => Err(Error::invalid_field(
                "message.contextId",
                "is in use for another caller; give each caller's calls a context of their own, or name none",
            )),
            _ => Ok(()),
        }
    }

    /// Records what a send has started before the upstream hears of it, and notes when that has ended.
    pub(super) async fn claim_all(self, origin: ChildOrigin, response: Response) -> Result<Response, Error> {
        match response {
            Response::Stream(events) => return Ok(Response::Stream(self.claiming(origin, events))),
            Response::Reply(Reply::Task(ref task)) | Response::Task(ref task) => {
                self.claim(&origin, Some(&task.id), Some(&task.context_id), Some(task.status.state)).await?;
            }
            Response::Reply(Reply::Message(ref message)) => {
                self.claim(&origin, message.task_id.as_ref(), message.context_id.as_ref(), None).await?;
            }
            _ => {}
        }
        Ok(response)
    }

    pub(super) async fn has(&self, task: &TaskId) -> Result<bool, Error> {
        Ok(self.find(task).await?.is_some())
    }

    /// Where the places in this owner's listing are kept, and under which name.
    pub(super) fn bookmarks(&self) -> (&Bookmarks, String) {
        (&self.all.bookmarks, format!("egress {} {}", self.all.own_id, self.name(&self.owner)))
    }

    fn claiming(self, origin: ChildOrigin, mut events: EventStream) -> EventStream {
        Box::pin(async_stream::try_stream! {
            let mut is_claimed = false;
            while let Some(event) = events.next().await.transpose()? {
                let update = &event.update;
                if !is_claimed || update.state().is_some_and(TaskState::is_terminal) {
                    self.claim(&origin, update.task_id(), update.context_id(), update.state()).await?;
                    is_claimed = update.task_id().is_some();
                }
                yield event;
            }
        })
    }

    async fn find(&self, task: &TaskId) -> Result<Option<Child>, Error> {
        let child: Option<Child> = self.all.tasks.get(&self.name(task.as_str())).await?;
        Ok(child.filter(|child| child.owner == self.owner))
    }

    async fn claim(
        &self,
        origin: &ChildOrigin,
        task: Option<&TaskId>,
        context: Option<&ContextId>,
        state: Option<TaskState>,
    ) -> Result<(), Error> {
        if let Some(task) = task {
            self.claim_task(origin, task, state).await?;
        }
        // A peer may put all its tasks in one context. That is its choice, and gives no right to name it.
        if let Some(context) = context {
            self.claim_context(context, false).await?;
        }
        Ok(())
    }

    async fn claim_task(
        &self,
        origin: &ChildOrigin,
        task: &TaskId,
        state: Option<TaskState>,
    ) -> Result<(), Error> {
        let (day, has_ended) = (today(), state.is_some_and(TaskState::is_terminal));
        let first = |known: Option<Child>| match known {
            Some(anothers) if anothers.owner != self.owner => anothers,
            Some(ours) => Child { day, has_ended: has_ended || ours.has_ended, ..ours },
            None => Child { owner: self.owner.clone(), origin: origin.clone(), day, has_ended },
        };
        if self.all.tasks.change(&self.name(task.as_str()), RETENTION, first).await?.owner != self.owner {
            let problem = "the agent answered with a task that was started for another caller";
            return Err(Error::new(ErrorKind::InvalidAgentResponse, problem));
        }
        Ok(())
    }

    /// Whether the context is ours, as it is if nobody had it.
    async fn claim_context(&self, context: &ContextId, is_named: bool) -> Result<bool, Error> {
        let day = today();
        let first = |known: Option<Conversation>| match known {
            // A claim that another has met lasts.
            Some(anothers) if anothers.owner != self.owner => Conversation { is_unused: false, ..anothers },
            Some(ours) => Conversation { day, is_unused: ours.is_unused && !is_named, ..ours },
            None => Conversation { owner: self.owner.clone(), day, is_unused: !is_named },
        };
        let conversation = self.all.contexts.change(&self.name(context.as_str()), RETENTION, first).await?;
        Ok(conversation.owner == self.owner)
    }

    fn name(&self, id: &str) -> String {
        format!("{} {id}", self.peer)
    }
}

fn today() -> i64 {
    Timestamp::now().unix_millis() / DAY_MILLIS
}
