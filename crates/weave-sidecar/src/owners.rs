//! Which of the upstream's tasks and contexts are whose. The upstream knows no owners, and may give an ID twice.
//!
//! A task's link to the upstream is stored with the task. Claims on the upstream's IDs span tasks, so they are records.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::try_join;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use weave_a2a::{ContextId, Error, ErrorKind, TaskId, Timestamp};
use weave_guard::chain::Behalf;
use weave_id::SpiffeId;
use weave_tasks::{
    Origin, Records, TaskLog, fingerprint,
    log::{Query, Written},
    records::{Change, Record},
};

/// From a record's last use.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone)]
pub(crate) struct Owners {
    records: Arc<dyn Records>,
    log: Arc<dyn TaskLog>,
    agent: SpiffeId,
}

/// One of our tasks, and whose it is.
pub(crate) struct OurTask {
    pub(crate) id: TaskId,
    pub(crate) context: ContextId,
    pub(crate) caller: SpiffeId,
    pub(crate) behalf: Behalf,
}

/// How far one of our tasks has come at the upstream.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    /// The upstream's, once it has answered.
    pub(crate) task: Option<TaskId>,
    pub(crate) context: ContextId,
    /// How many of the caller's messages have gone out.
    pub(crate) handed: u64,
    /// Whether the upstream has asked for the next.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_waiting: bool,
    /// A digest of how it asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) question: Option<String>,
    /// Whether the next may have gone out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_sending: bool,
    /// The conversation that a link of this run was made for, which spares working it out again.
    #[serde(skip)]
    conversation: Option<Conversation>,
}

/// Who has one of the upstream's task IDs.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Holder {
    Task {
        owner: String,
        task: TaskId,
    },
    /// As store format 1 has it. The task's link is then a record too.
    Format1(TaskId),
    /// The ID was given to two open tasks.
    Nobody,
}

/// One context of one caller, acting for one origin.
#[derive(Clone)]
struct Conversation {
    owner: String,
    name: String,
}

impl OurTask {
    /// The name under which it is stored.
    pub(crate) fn owner(&self) -> String {
        weave_guard::Owner::new(self.caller.clone(), self.behalf.user.as_ref()).to_string()
    }

    pub(crate) fn of(origin: &Origin, caller: &SpiffeId, behalf: &Behalf) -> Self {
        let context = origin.message.context_id.clone().unwrap_or_default();
        Self { id: origin.task.clone(), context, caller: caller.clone(), behalf: behalf.clone() }
    }
}

impl Link {
    /// Takes the task and the context in which the upstream has put the first message.
    pub(crate) fn bind(&mut self, task: Option<&TaskId>, context: Option<&ContextId>) {
        self.task = task.cloned();
        if let Some(chosen) = context.filter(|context| !context.as_str().is_empty()) {
            self.context = chosen.clone();
        }
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl Holder {
    fn is(&self, ours: &TaskId) -> bool {
        matches!(self, Self::Task { task, .. } | Self::Format1(task) if task == ours)
    }
}

impl Owners {
    pub(crate) fn new(records: Arc<dyn Records>, log: Arc<dyn TaskLog>, agent: SpiffeId) -> Self {
        Self { records, log, agent }
    }

    /// The upstream gets our name for the conversation, unless it has chosen another.
    pub(crate) async fn new_link(&self, ours: &OurTask, is_new_context: bool) -> Result<Link, Error> {
        let conversation = self.conversation(ours);
        let chosen = if is_new_context { None } else { self.get("conversation", &conversation.name).await? };
        let (context, conversation) =
            (chosen.unwrap_or_else(|| conversation.name.as_str().into()), Some(conversation));
        Ok(Link {
            task: None,
            context,
            handed: 1,
            is_waiting: false,
            question: None,
            is_sending: false,
            conversation,
        })
    }

    /// The link of one of `owner`'s tasks, if it has one.
    pub(crate) async fn link(&self, owner: &str, task: &TaskId) -> Result<Option<Link>, Error> {
        let Some(head) = self.log.head(owner, task).await? else { return Ok(None) };
        match head.link() {
            Some(link) => decode(Some(link.as_bytes())),
            // Store format 1 kept it apart.
            None => self.get("link", task.as_str()).await,
        }
    }

    /// Claims the link's task and context, for another lifetime. One that is another's is refused, since the
    /// upstream's answer may hold that other's content.
    pub(crate) async fn claim(&self, ours: &OurTask, link: &Link) -> Result<(), Error> {
        let conversation = link.conversation.clone().unwrap_or_else(|| self.conversation(ours));
        // Together, so that they share a commit.
        try_join(self.claim_context(&ours.caller, &conversation, &link.context), self.claim_task(ours, link))
            .await
            .map(drop)
    }

    /// The upstream's ID for our task, unless the upstream has given it to another since.
    pub(crate) async fn upstream_task(&self, ours: &TaskId, link: &Link) -> Result<Option<TaskId>, Error> {
        let Some(theirs) = &link.task else { return Ok(None) };
        let holder: Option<Holder> = self.get("task", theirs.as_str()).await?;
        Ok(holder.is_none_or(|holder| holder.is(ours)).then(|| theirs.clone()))
    }

    /// Removes the records whose keys are made from the contexts of these tasks, which their callers chose. Those of
    /// a context stay for as long as one of the caller's other tasks holds its ID anyway.
    pub(crate) async fn erase(&self, tasks: &[OurTask]) -> Result<(), Error> {
        let erased: HashSet<_> = tasks.iter().map(|ours| &ours.id).collect();
        let mut seen = HashSet::new();
        for ours in tasks {
            self.delete("link", ours.id.as_str()).await?;
            let name = self.conversation(ours).name;
            if seen.insert(name.clone()) && !self.has_other_task(ours, &erased).await? {
                self.delete("conversation", &name).await?;
                self.delete("context", &name).await?;
            }
        }
        Ok(())
    }

    /// The skills on the upstream's card when it was last read.
    pub(crate) async fn card_skills(&self) -> Result<Option<Vec<String>>, Error> {
        self.get("skills", "").await
    }

    pub(crate) async fn save_card_skills(&self, skills: &[String]) -> Result<(), Error> {
        Ok(self.records.put(&self.key("skills", ""), record(&skills)).await?)
    }

    fn conversation(&self, OurTask { caller, behalf, context, .. }: &OurTask) -> Conversation {
        let owner = fingerprint(&json!([self.agent, caller, behalf.origin()]));
        Conversation { name: derived_id(&json!([owner, context])), owner }
    }

    async fn claim_context(
        &self,
        caller: &SpiffeId,
        Conversation { owner, name }: &Conversation,
        id: &ContextId,
    ) -> Result<(), Error> {
        let (key, ours) = (self.key("context", id.as_str()), record(owner).evictable(caller.as_str()));
        if self.records.swap(&key, None, Some(ours.clone())).await? == Written::Conflict {
            // A claim that another has met lasts, or that other could push it out by calling often.
            let renew = |first: Option<&Bytes>| {
                Ok::<_, Error>(match first.filter(|first| **first != ours.value) {
                    None => (Change::Put(ours.clone()), true),
                    Some(anothers) => (Change::Put(lasting(anothers.clone())), false),
                })
            };
            if !self.records.update(&key, renew).await? {
                return Err(mixed_up());
            }
        }
        if id.as_str() != name {
            self.records.put(&self.key("conversation", name), record(id).evictable(caller.as_str())).await?;
        }
        Ok(())
    }

    /// An ID that is given again passes from a task that has ended. Of two open tasks, neither keeps it.
    async fn claim_task(&self, ours: &OurTask, link: &Link) -> Result<(), Error> {
        let Some(theirs) = &link.task else { return Ok(()) };
        let key = self.key("task", theirs.as_str());
        let holder = Holder::Task { owner: ours.owner(), task: ours.id.clone() };
        let claim = record(&holder).evictable(ours.caller.as_str());
        if self.records.swap(&key, None, Some(claim.clone())).await? == Written::Saved {
            return Ok(());
        }
        let seen = self.records.get(&key).await?;
        let is_free = match decode::<Holder>(seen.as_deref())? {
            Some(holder) => holder.is(&ours.id) || self.has_ended(&holder).await?,
            None => true,
        };
        let take = |now: Option<&Bytes>| {
            let is_ours = now == Some(&claim.value) || is_free && now == seen.as_ref();
            Ok::<_, Error>((
                Change::Put(if is_ours { claim.clone() } else { record(&Holder::Nobody) }),
                is_ours,
            ))
        };
        if self.records.update(&key, take).await? { Ok(()) } else { Err(mixed_up()) }
    }

    async fn has_ended(&self, holder: &Holder) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Format1Link {
            caller: SpiffeId,
        }
        let (owner, task) = match holder {
            Holder::Task { owner, task } => (owner.clone(), task),
            Holder::Format1(task) => match self.get::<Format1Link>("link", task.as_str()).await? {
                Some(link) => (link.caller.to_string(), task),
                None => return Ok(true),
            },
            Holder::Nobody => return Ok(true),
        };
        Ok(self.log.head(&owner, task).await?.is_none_or(|head| head.state().is_terminal()))
    }

    async fn has_other_task(&self, ours: &OurTask, erased: &HashSet<&TaskId>) -> Result<bool, Error> {
        let mut query = Query::default();
        (query.context, query.limit) = (Some(ours.context.clone()), erased.len() + 1);
        let listing = self.log.list(&ours.owner(), &query).await?;
        Ok(listing.heads().iter().any(|head| !erased.contains(head.id())))
    }

    async fn delete(&self, kind: &str, id: &str) -> Result<(), Error> {
        self.records.update(&self.key(kind, id), |_| Ok((Change::Delete, ()))).await
    }

    async fn get<T: DeserializeOwned>(&self, kind: &str, id: &str) -> Result<Option<T>, Error> {
        decode(self.records.get(&self.key(kind, id)).await?.as_deref())
    }

    /// The digest makes a fit key of whatever the upstream calls an ID.
    fn key(&self, kind: &str, id: &str) -> String {
        format!("sidecar/v1/{kind}/{}", fingerprint(&json!([self.agent, id])))
    }
}

/// The ID under which the upstream gets a task's `number`th message.
pub(crate) fn message_id(task: &TaskId, number: u64) -> String {
    derived_id(&json!([task, number]))
}

/// Shaped like a UUID, which some frameworks demand.
fn derived_id(parts: &serde_json::Value) -> String {
    let mut id = fingerprint(parts);
    [20, 16, 12, 8].into_iter().for_each(|at| id.insert(at, '-'));
    id
}

pub(crate) fn mixed_up() -> Error {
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

fn record(value: &impl Serialize) -> Record {
    lasting(serde_json::to_vec(value).unwrap_or_default().into())
}

fn lasting(value: Bytes) -> Record {
    Record::new(value, Some(Timestamp::now().after(LIFETIME)))
}
