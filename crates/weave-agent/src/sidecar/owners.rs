//! Which of the upstream's tasks and contexts are whose. The upstream knows no owners, and may give an ID twice.

use std::{future::ready, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use weave_a2a::{ContextId, Error, ErrorKind, TaskId, Timestamp};
use weave_id::SpiffeId;
use weave_tasks::{Records, fingerprint, log::Written, records::Record};

use crate::delegation::Behalf;

/// From a record's last use.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MAX_TRIES: usize = 64;

#[derive(Clone)]
pub(super) struct Owners {
    records: Arc<dyn Records>,
    agent: SpiffeId,
}

/// How far one of our tasks has come at the upstream.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) caller: SpiffeId,
    #[serde(flatten)]
    pub(super) behalf: Behalf,
    /// The upstream's, once it has answered.
    pub(super) task: Option<TaskId>,
    pub(super) context: ContextId,
    /// How many of the caller's messages have gone out.
    pub(super) handed: u64,
    /// Whether the upstream has asked for the next.
    pub(super) is_waiting: bool,
    /// A digest of how it asked.
    #[serde(default)]
    pub(super) question: Option<String>,
    /// Whether the next may have gone out.
    #[serde(default)]
    pub(super) is_sending: bool,
    pub(super) is_over: bool,
}

/// One context of one caller, acting for one origin.
pub(super) struct Conversation {
    owner: String,
    name: String,
}

impl Owners {
    pub(super) fn new(records: Arc<dyn Records>, agent: SpiffeId) -> Self {
        Self { records, agent }
    }

    pub(super) fn conversation(&self, caller: &SpiffeId, chain: &[SpiffeId], id: &ContextId) -> Conversation {
        let owner = fingerprint(&json!([self.agent, caller, chain.first()]));
        Conversation { name: derived_id(&json!([owner, id])), owner }
    }

    /// The upstream gets our name for the conversation, unless it has chosen another.
    pub(super) async fn new_link(
        &self,
        caller: &SpiffeId,
        behalf: &Behalf,
        id: &ContextId,
    ) -> Result<Link, Error> {
        let Conversation { name, .. } = self.conversation(caller, &behalf.chain, id);
        Ok(Link {
            caller: caller.clone(),
            behalf: behalf.clone(),
            task: None,
            context: self.get("conversation", &name).await?.unwrap_or_else(|| name.into()),
            handed: 1,
            is_waiting: false,
            question: None,
            is_sending: false,
            is_over: false,
        })
    }

    /// Records the task and the context in which the upstream has put our task's first message.
    pub(super) async fn bind(
        &self,
        ours: &TaskId,
        our_context: &ContextId,
        link: &mut Link,
        theirs: Option<&TaskId>,
        their_context: Option<&ContextId>,
    ) -> Result<(), Error> {
        if let Some(chosen) = their_context.filter(|context| !context.as_str().is_empty()) {
            link.context = chosen.clone();
        }
        let conversation = self.conversation(&link.caller, &link.behalf.chain, our_context);
        self.claim_context(&conversation, &link.context).await?;
        let Some(theirs) = theirs else { return Ok(()) };
        // The link comes first, since a holder that has none counts as ended.
        link.task = Some(theirs.clone());
        self.save(ours, link).await?;
        self.claim_task(ours, theirs).await
    }

    /// Refuses a context that is another's, whose content the answer may hold.
    async fn claim_context(&self, conversation: &Conversation, id: &ContextId) -> Result<(), Error> {
        let Conversation { owner, name } = conversation;
        let keep_first = |first: Option<String>| ready(Ok(first.unwrap_or_else(|| owner.clone())));
        if self.update("context", id.as_str(), keep_first).await? != *owner {
            return Err(mixed_up());
        }
        if id.as_str() != name {
            self.put("conversation", name, json!(id)).await?;
        }
        Ok(())
    }

    /// An ID that is given again passes from a task that has ended. Of two open tasks, neither keeps it.
    async fn claim_task(&self, ours: &TaskId, theirs: &TaskId) -> Result<(), Error> {
        let holder = |earlier: Option<Option<TaskId>>| async move {
            let Some(earlier) = earlier.flatten().filter(|earlier| earlier != ours) else {
                return Ok(Some(ours.clone()));
            };
            Ok(self.link(&earlier).await?.is_none_or(|link| link.is_over).then(|| ours.clone()))
        };
        self.update("task", theirs.as_str(), holder).await?.map(drop).ok_or_else(mixed_up)
    }

    /// The upstream's ID for our task, while that still names it.
    pub(super) async fn upstream_task(&self, ours: &TaskId) -> Result<Option<TaskId>, Error> {
        let Some(theirs) = self.link(ours).await?.and_then(|link| link.task) else { return Ok(None) };
        let holder: Option<Option<TaskId>> = self.get("task", theirs.as_str()).await?;
        Ok((holder.flatten().as_ref() == Some(ours)).then_some(theirs))
    }

    pub(super) async fn link(&self, task: &TaskId) -> Result<Option<Link>, Error> {
        self.get("link", task.as_str()).await
    }

    pub(super) async fn save(&self, task: &TaskId, link: &Link) -> Result<(), Error> {
        self.put("link", task.as_str(), json!(link)).await
    }

    /// Starts the lifetime of a task's claims afresh, so that they do not expire in a long conversation.
    pub(super) async fn renew(&self, link: &Link) -> Result<(), Error> {
        let claims =
            [("task", link.task.as_ref().map(TaskId::as_str)), ("context", Some(link.context.as_str()))];
        for (kind, id) in claims {
            let key = self.key(kind, id.unwrap_or_default());
            if let Some(value) = self.records.get(&key).await? {
                // If it has changed meanwhile, it is fresh.
                let renewed = Record::new(value.clone(), Some(Timestamp::now().after(LIFETIME)));
                self.records.swap(&key, Some(value), Some(renewed)).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn close(&self, task: &TaskId, link: Link) -> Result<(), Error> {
        self.save(task, &Link { is_over: true, ..link }).await
    }

    /// The skills on the upstream's card when it was last read.
    pub(super) async fn card_skills(&self) -> Result<Option<Vec<String>>, Error> {
        self.get("skills", "").await
    }

    pub(super) async fn save_card_skills(&self, skills: &[String]) -> Result<(), Error> {
        self.put("skills", "", json!(skills)).await
    }

    async fn get<T: DeserializeOwned>(&self, kind: &str, id: &str) -> Result<Option<T>, Error> {
        decode(self.records.get(&self.key(kind, id)).await?.as_deref())
    }

    async fn put(&self, kind: &str, id: &str, value: Value) -> Result<(), Error> {
        self.update(kind, id, |_: Option<Value>| ready(Ok(value.clone()))).await.map(drop)
    }

    async fn update<T: Serialize + DeserializeOwned, F: Future<Output = Result<T, Error>>>(
        &self,
        kind: &str,
        id: &str,
        change: impl Fn(Option<T>) -> F,
    ) -> Result<T, Error> {
        let key = self.key(kind, id);
        for _ in 0..MAX_TRIES {
            let old = self.records.get(&key).await?;
            let new = change(decode(old.as_deref())?).await?;
            let record = Record::new(json!(new).to_string(), Some(Timestamp::now().after(LIFETIME)));
            if self.records.swap(&key, old, Some(record)).await? == Written::Saved {
                return Ok(new);
            }
        }
        Err(Error::internal("a record of the sidecar keeps changing"))
    }

    /// The digest makes a fit key of whatever the upstream calls an ID.
    fn key(&self, kind: &str, id: &str) -> String {
        format!("sidecar/v1/{kind}/{}", fingerprint(&json!([self.agent, id])))
    }
}

/// The ID under which the upstream gets a task's `number`th message.
pub(super) fn message_id(task: &TaskId, number: u64) -> String {
    derived_id(&json!([task, number]))
}

/// Shaped like a UUID, which some frameworks demand.
pub(super) fn derived_id(parts: &Value) -> String {
    let mut id = fingerprint(parts);
    [20, 16, 12, 8].into_iter().for_each(|at| id.insert(at, '-'));
    id
}

pub(super) fn mixed_up() -> Error {
    tracing::error!(
        "the upstream gave one task or context ID to two callers, or answered about another task"
    );
    Error::new(
        ErrorKind::InvalidAgentResponse,
        "the agent behind the sidecar gave an answer that cannot be used",
    )
}

fn decode<T: DeserializeOwned>(json: Option<&[u8]>) -> Result<Option<T>, Error> {
    json.map(serde_json::from_slice).transpose().map_err(Error::internal)
}
