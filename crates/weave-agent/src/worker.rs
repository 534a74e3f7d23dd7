//! What does the work of an agent's tasks: its capabilities, or something else, such as a sidecar's upstream.
//!
//! The agent keeps the tasks, their owners, their streams and their webhooks, whoever does the work.

use std::{any::Any, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde_json::{Value, value::RawValue};
use weave_a2a::{AgentCard, Error, Message, SendMessage, async_trait};
use weave_authz::Arguments;
use weave_client::{FoundCapability, Outbound, ParentTask, Requester, children::Children};
use weave_guard::{
    Inbound, LiveDecision, PossibleSkills, SkillRule, Stage, Target, arguments_of, card::OwnCard,
    chain::Behalf,
};
use weave_id::SpiffeId;
pub use weave_tasks::Outcome;
use weave_tasks::{Origin, Records, Run, TaskLog};

pub use crate::context::OUTPUT_ARTIFACT;
use crate::{
    StartError,
    admission::{Admission, StoredAdmission},
    context::Services,
    handoff::AdmissionGuard,
};

/// The longest name that a skill may have.
pub const MAX_SKILL_BYTES: usize = 64;

/// Does the work of an agent's tasks.
#[async_trait]
pub trait Worker: Any + Send + Sync {
    /// The rules of its skills, which hold beside policy.
    fn skills(&self) -> Vec<SkillRule>;

    /// What it might choose from for a message that names no skill, if it chooses.
    fn possible_skills(&self) -> Option<PossibleSkills> {
        None
    }

    /// The agent's card as it is now.
    fn known_card(&self) -> Arc<OwnCard>;

    /// The card for a caller, who can wait a moment for it.
    async fn card(&self) -> Result<Arc<OwnCard>, Error> {
        Ok(self.known_card())
    }

    /// What a first message asks for. If it names no usable skill, its action is `operation`.
    async fn target(&self, operation: &str, message: &Message) -> Target;

    /// Its part in the guard, once policy has allowed a request: it checks the input, and gives the work that a
    /// first message starts. `extensions` are those that the request has activated, and it may add more.
    async fn admit(
        &self,
        inbound: &mut Inbound<'_>,
        decision: &LiveDecision,
        extensions: &mut Vec<String>,
    ) -> Result<Option<Box<dyn Work>>, Error>;

    /// What to store with a message to an existing task, for the task's runs to read, or with a first message that
    /// waits for approval. `send` holds no credentials.
    fn follow_up_memo(&self, _send: &SendMessage, _extensions: &[String]) -> Option<Box<RawValue>> {
        None
    }

    /// The input that a skill takes from its first message.
    fn arguments(&self, _skill: &str, message: &Message) -> Arguments {
        arguments_of(message)
    }

    /// The other inputs that it might take from a message. Policy decides on each again after a wait for approval.
    fn other_readings(&self, _message: &Message) -> Vec<Value> {
        Vec::new()
    }

    /// Whether its durable tasks have journals, from which one that has failed can be run again.
    fn is_journaled(&self) -> bool {
        false
    }

    /// Says why it cannot resume a task of that skill which began under that [version](Work::version).
    fn check_version(&self, _skill: &str, _version: &str) -> Result<(), String> {
        Ok(())
    }

    /// The work of a stored task that is to run again, or why it cannot. A [journaled](Self::is_journaled) task is then
    /// held, and any other is refused.
    fn resume(&self, origin: &Origin, is_handoff: bool) -> Result<Box<dyn Work>, &'static str>;

    /// The work of a task whose first message has waited for approval, or why there is none, as for
    /// [`resume`](Self::resume). No work of that task has run. `memo` is that of [its send](Self::follow_up_memo).
    fn begin(
        &self,
        _origin: &Origin,
        _memo: Option<&RawValue>,
        _is_handoff: bool,
    ) -> Result<Box<dyn Work>, &'static str> {
        Err("the agent cannot start a task that has waited for approval")
    }

    /// Cancels the task that one of ours [mirrors](Work::mirrors). After an error it is tried again.
    async fn cancel_mirrored(
        &self,
        _caller: &SpiffeId,
        _behalf: &Behalf,
        _origin: &Origin,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// Removes what it keeps of these tasks outside their logs. They have ended, and are about to be erased.
    async fn erase(&self, _tasks: &[Origin]) -> Result<(), Error> {
        Ok(())
    }

    /// The name and the health of what it depends on, if anything.
    async fn health(&self) -> Option<(&'static str, Result<(), String>)> {
        None
    }

    /// Called once the agent's tasks have ended or were handed over.
    async fn stop(&self) {}

    /// Called when the agent stops at once.
    fn halt(&self) {}
}

/// Makes a [`Worker`] as its agent starts. See [`AgentBuilder::worker`](crate::AgentBuilder::worker).
#[async_trait]
pub trait WorkerFactory: Send + Sync + 'static {
    /// Checks its settings and takes what it needs, such as a port, before the agent takes up any task.
    async fn prepare(&mut self) -> Result<(), StartError>;

    /// Makes the worker.
    fn start(self: Box<Self>, agent: AgentParts) -> Result<Arc<dyn Worker>, StartError>;
}

/// Tools that a sidecar offers as its skills, such as an MCP server's.
#[async_trait]
pub trait ToolSource: std::fmt::Debug + Send + Sync + 'static {
    /// The tools as they are now, with their schemas. The error is for the operator.
    async fn tools(&self, requester: &Requester) -> Result<Vec<FoundCapability>, String>;

    /// Says what is wrong with the arguments for a tool that it last listed. The caller reads that.
    fn check(&self, tool: &str, arguments: &Value) -> Result<(), String>;

    /// Calls a tool for the task that `requester` is. The future is dropped if the task is canceled.
    async fn run(&self, requester: &Requester, tool: &str, arguments: Value) -> Outcome;
}

/// What a worker gets of its agent.
#[non_exhaustive]
pub struct AgentParts {
    /// The way to other agents.
    pub outbound: Outbound,
    /// The agent's card, with no skills.
    pub card: AgentCard,
    /// Whether cards also have the members that A2A 0.3 clients need.
    pub v0_3_card: bool,
    /// Where its tasks are kept.
    pub task_log: Arc<dyn TaskLog>,
    /// Where all else is kept.
    pub records: Arc<dyn Records>,
    /// Whose its tasks at other agents are.
    pub children: Children,
}

/// What a permitted first message starts.
pub trait Work: Send + Sync + 'static {
    /// Does one run of the task. The future is dropped if the task is canceled or parks.
    fn run(self: Box<Self>, task: TaskRun) -> BoxFuture<'static, Outcome>;

    /// Shows it its send as every stage has left it, with no credentials.
    fn read_send(&mut self, _send: &SendMessage) {}

    /// Whether the task runs again after an interruption.
    fn is_durable(&self) -> bool;

    /// The version of its code, if it declares one.
    fn version(&self) -> Option<&str> {
        None
    }

    /// How long the task may take.
    fn timeout(&self) -> Option<Duration>;

    /// See [`Caller::mirrors`](weave_tasks::Caller::mirrors).
    fn mirrors(&self) -> Option<&'static str> {
        None
    }

    /// Answers the message at once, so that no task is made.
    fn direct_reply(&self, _message: &Message) -> Option<Message> {
        None
    }

    /// A reply or an error that the task's first run may give, and that the caller then gets in place of the task.
    fn late_reply(&mut self) -> Option<BoxFuture<'static, Option<Result<Message, Error>>>> {
        None
    }
}

/// One run of a task that policy has allowed.
pub struct TaskRun {
    pub(crate) admission: Admission,
    pub(crate) run: Run,
    pub(crate) handoff: Option<AdmissionGuard>,
    pub(crate) services: Arc<Services>,
}

/// The worker as a stage of the guard.
pub(crate) struct WorkerStage(pub(crate) Arc<dyn Worker>);

/// What the stages prepare for the backend. It is private, so that a user's stage cannot swap the work.
#[derive(Default)]
pub(crate) struct Prepared {
    pub(crate) work: Option<Box<dyn Work>>,
    /// The URIs of the extensions that the request has activated. A first message's stay with its task.
    pub(crate) extensions: Vec<String>,
}

#[async_trait]
impl Stage for WorkerStage {
    async fn admit(&self, inbound: &mut Inbound<'_>, decision: &LiveDecision) -> Result<(), Error> {
        let mut extensions = inbound.detach::<Prepared>().unwrap_or_default().extensions;
        let work = self.0.admit(inbound, decision, &mut extensions).await?;
        inbound.attach(Prepared { work, extensions });
        Ok(())
    }
}

impl TaskRun {
    /// The task, with its caller and its right to call others.
    pub fn parent_task(&self) -> Arc<ParentTask> {
        self.services.parent_task(&self.admission, self.run.clone())
    }

    /// The URIs of the extensions that its first message activated.
    pub fn extensions(&self) -> &[String] {
        &self.admission.stored.extensions
    }
}

/// Who started a stored task, and on whose behalf.
pub fn caller_of(origin: &Origin) -> Result<(SpiffeId, Behalf), Error> {
    let owner: weave_guard::Owner = origin.owner.parse().map_err(Error::internal)?;
    Ok((owner.caller().clone(), StoredAdmission::of(origin)?.delegation.behalf))
}

/// The error for a first message that names none of the skills `offered`.
pub fn unknown_skill<'a>(named: Option<&str>, offered: impl Iterator<Item = &'a str>) -> Error {
    let problem = match named {
        Some(_) => "names no capability of this agent",
        None => "is required, since this agent has no default capability",
    };
    let names = Vec::from_iter(offered).join(", ");
    Error::invalid_field("message.metadata.skillId", format!("{problem}; it has: {names}"))
}

/// The skill that a first message asks for, if that could be a skill's name.
pub fn skill_of<'a>(message: &'a Message, default: Option<&'a str>) -> Option<&'a str> {
    message.skill().ok()?.or(default).filter(|name| name.len() <= MAX_SKILL_BYTES)
}
