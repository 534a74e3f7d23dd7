//! Whose the contexts at other agents are.
//!
//! A peer sees one caller, the sidecar, and so would let any of the upstream's calls join all of them.

use std::{collections::HashSet, sync::Arc};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use weave_a2a::{ContextId, Error, Message, Reply, Response, TaskId};
use weave_client::children::{DAYS_KEPT, OwnedChildren, RecordTable, Row, today};
use weave_id::SpiffeId;
use weave_tasks::{Origin, Records};

#[derive(Clone)]
pub(crate) struct Contexts(RecordTable);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Conversation {
    owner: String,
    /// Its last use.
    day: i64,
    /// Whether the peer made it up, and no message has named it since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unused: bool,
    /// The task of ours that chose its ID, with which it is erased. An ID that a peer made up says nothing of a caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    chosen_by: Option<TaskId>,
}

impl Row for Conversation {
    fn days_kept(&self) -> Option<u32> {
        Some(DAYS_KEPT)
    }

    fn evictable_of(&self) -> Option<&str> {
        self.is_unused.then_some(&self.owner)
    }
}

impl Contexts {
    pub(crate) fn new(records: Arc<dyn Records>, own_id: &SpiffeId) -> Self {
        Self(RecordTable::new(records, "context", own_id))
    }

    pub(crate) async fn erase(&self, tasks: &[Origin]) -> Result<(), Error> {
        let erased: HashSet<_> = tasks.iter().map(|origin| &origin.task).collect();
        let stays = |row: &Conversation| row.chosen_by.as_ref().is_none_or(|task| !erased.contains(task));
        self.0.revise_all(|row| Some(row).filter(stays)).await
    }

    /// Refuses a message that refers to another's task or joins another's context.
    pub(super) async fn admit(&self, owned: &OwnedChildren, message: &Message) -> Result<(), Error> {
        for task in &message.reference_task_ids {
            owned.origin(task).await?;
        }
        match &message.context_id {
            Some(context) if !self.claim(owned, context, true).await? => Err(Error::invalid_field(
                "message.contextId",
                "is in use for another caller; give each caller's calls a context of their own, or name none",
            )),
            _ => Ok(()),
        }
    }

    /// Records the context of an answer before the upstream hears of it.
    ///
    /// A peer may put all its tasks in one context. That is its choice, and gives no right to name it.
    pub(super) async fn claim_in(&self, owned: OwnedChildren, response: Response) -> Result<Response, Error> {
        let context = match response {
            Response::Reply(Reply::Task(ref task)) | Response::Task(ref task) => Some(&task.context_id),
            Response::Reply(Reply::Message(ref message)) => message.context_id.as_ref(),
            Response::Stream(mut events) => {
                let (contexts, mut claimed) = (self.clone(), None);
                return Ok(Response::Stream(Box::pin(async_stream::try_stream! {
                    while let Some(event) = events.next().await.transpose()? {
                        if let Some(context) = event.update.context_id().filter(|it| claimed.as_ref() != Some(*it)) {
                            contexts.claim(&owned, context, false).await?;
                            claimed = Some(context.clone());
                        }
                        yield event;
                    }
                })));
            }
            _ => None,
        };
        if let Some(context) = context {
            self.claim(&owned, context, false).await?;
        }
        Ok(response)
    }

    /// Whether the context is this owner's, as it is if nobody had it.
    async fn claim(&self, owned: &OwnedChildren, context: &ContextId, is_named: bool) -> Result<bool, Error> {
        let (owner, day) = (owned.owner(), today());
        let first = |known: Option<Conversation>| match known {
            // A claim that another has met lasts.
            Some(anothers) if anothers.owner != owner => Conversation { is_unused: false, ..anothers },
            Some(ours) => Conversation { day, is_unused: ours.is_unused && !is_named, ..ours },
            None => {
                let chosen_by = owned.parent().filter(|_| is_named).cloned();
                Conversation { owner: owner.to_owned(), day, is_unused: !is_named, chosen_by }
            }
        };
        Ok(self.0.change(&owned.name(context.as_str()), first).await?.owner == owner)
    }
}
