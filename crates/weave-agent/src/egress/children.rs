//! Whose the tasks and contexts at other agents are.
//!
//! A peer sees one caller, the sidecar, and so would let any of the upstream's calls reach all of them.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weave_a2a::{
    ContextId, Error, ErrorKind, EventStream, Message, Reply, Response, TaskId, Timestamp, Update,
};
use weave_id::SpiffeId;
use weave_tasks::Records;

use super::shelf::Shelf;
use crate::{bookmarks::Bookmarks, delegation::Mandate, outbound::Errand, seal};

const RETENTION: Option<Duration> = Some(Duration::from_secs(30 * 24 * 60 * 60));
const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;

#[derive(Clone)]
pub(super) struct Children {
    tasks: Shelf,
    contexts: Shelf,
    bookmarks: Bookmarks,
    own_id: SpiffeId,
}

/// What one owner has at one peer.
#[derive(Clone)]
pub(super) struct Family {
    all: Children,
    peer: SpiffeId,
    owner: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Child {
    owner: String,
    errand: Errand,
    /// Its last use, as for a conversation.
    #[serde(default)]
    day: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Conversation {
    owner: String,
    /// Its last use, coarse so that most uses write nothing.
    day: i64,
}

impl Children {
    pub(super) fn new(records: Arc<dyn Records>, own_id: &SpiffeId) -> Self {
        Self {
            tasks: Shelf::new(records.clone(), "task", own_id),
            contexts: Shelf::new(records.clone(), "context", own_id),
            bookmarks: Bookmarks(records),
            own_id: own_id.clone(),
        }
    }

    /// An owner is a caller with its whole chain. Calls with no token have an owner of their own.
    pub(super) fn family(&self, peer: &SpiffeId, mandate: Option<&Mandate>) -> Family {
        let owner = json!(mandate.map(|mandate| (&mandate.caller, &mandate.delegation.behalf)));
        Family { all: self.clone(), peer: peer.clone(), owner: seal::digest(owner.to_string().as_bytes()) }
    }
}

impl Family {
    /// Keeps a key that the upstream reuses from finding another owner's task.
    pub(super) fn idempotency_key(&self, key: &str) -> String {
        seal::digest(format!("{} {}", self.owner, self.name(key)).as_bytes())
    }

    /// What the task was started for. Another's looks exactly like none.
    pub(super) async fn errand(&self, task: &TaskId) -> Result<Errand, Error> {
        let child = self.find(task).await?.ok_or_else(Error::task_not_found)?;
        if child.day != today() {
            self.claim(&child.errand, Some(task), None).await?;
        }
        Ok(child.errand)
    }

    /// Refuses a message that refers to another's task or joins another's context.
    pub(super) async fn admit(&self, message: &Message) -> Result<(), Error> {
        for task in &message.reference_task_ids {
            self.errand(task).await?;
        }
        match &message.context_id {
            Some(context) if !self.claim_context(context).await? => Err(Error::invalid_field(
                "message.contextId",
                "is in use for another caller; give each caller's calls a context of their own, or name none",
            )),
            _ => Ok(()),
        }
    }

    /// Records what a send has started, before the upstream hears of it.
    pub(super) async fn claim_all(self, errand: Errand, response: Response) -> Result<Response, Error> {
        match response {
            Response::Stream(events) => return Ok(Response::Stream(self.claiming(errand, events))),
            Response::Reply(Reply::Task(ref task)) => {
                self.claim(&errand, Some(&task.id), Some(&task.context_id)).await?;
            }
            Response::Reply(Reply::Message(ref message)) => {
                self.claim(&errand, message.task_id.as_ref(), message.context_id.as_ref()).await?;
            }
            _ => {}
        }
        Ok(response)
    }

    pub(super) async fn has(&self, task: &TaskId) -> Result<bool, Error> {
        Ok(self.find(task).await?.is_some())
    }

    /// Where the places in this family's listing are kept, and under which name.
    pub(super) fn bookmarks(&self) -> (&Bookmarks, String) {
        (&self.all.bookmarks, format!("egress {} {}", self.all.own_id, self.name(&self.owner)))
    }

    fn claiming(self, errand: Errand, mut events: EventStream) -> EventStream {
        Box::pin(async_stream::try_stream! {
            let mut is_claimed = false;
            while let Some(event) = events.next().await.transpose()? {
                if !is_claimed {
                    self.claim(&errand, event.update.task_id(), context_of(&event.update)).await?;
                    is_claimed = event.update.task_id().is_some();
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
        errand: &Errand,
        task: Option<&TaskId>,
        context: Option<&ContextId>,
    ) -> Result<(), Error> {
        if let Some(task) = task {
            let first = |known: Option<Child>| match known {
                Some(anothers) if anothers.owner != self.owner => anothers,
                Some(ours) => Child { day: today(), ..ours },
                None => Child { owner: self.owner.clone(), errand: errand.clone(), day: today() },
            };
            let child = self.all.tasks.change(&self.name(task.as_str()), RETENTION, first).await?;
            if child.owner != self.owner {
                let problem = "the agent answered with a task that was started for another caller";
                return Err(Error::new(ErrorKind::InvalidAgentResponse, problem));
            }
        }
        // A peer may put all its tasks in one context. That is its choice, and gives no right to name it.
        if let Some(context) = context {
            self.claim_context(context).await?;
        }
        Ok(())
    }

    /// Whether the context is ours, as it is if nobody had it.
    async fn claim_context(&self, context: &ContextId) -> Result<bool, Error> {
        let day = today();
        let first = |known: Option<Conversation>| {
            let anothers = known.filter(|known| known.owner != self.owner);
            anothers.unwrap_or_else(|| Conversation { owner: self.owner.clone(), day })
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

fn context_of(update: &Update) -> Option<&ContextId> {
    match update {
        Update::Task(task) => Some(&task.context_id),
        Update::Message(message) => message.context_id.as_ref(),
        Update::StatusUpdate(update) => Some(&update.context_id),
        Update::ArtifactUpdate(update) => Some(&update.context_id),
        _ => None,
    }
}
