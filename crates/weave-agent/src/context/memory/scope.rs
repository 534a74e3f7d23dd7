use std::time::Duration;

use serde_json::json;
use weave_a2a::{ContextId, TaskId};
use weave_client::operator::Erasure;
use weave_id::SpiffeId;
use weave_tasks::{Run, fingerprint};

use super::{expiry::Reminder, slot::Life, storage::Holder};
use crate::Context;

const CONVERSATION_TTL: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Who shares a [`Memory`](super::Memory).
///
/// Every scope but [`Agent`](Self::Agent) belongs to one verified caller, acting for one origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// This task alone. By default a value lasts until the task ends.
    Task,
    /// The caller's tasks with this context ID. By default a value lasts 30 days from its last write, and
    /// beyond that while any of those tasks is open.
    Context,
    /// All of the caller's tasks. By default a value lasts until it is removed.
    Caller,
    /// Every task of this agent, whoever called. By default a value lasts until it is removed.
    Agent,
}

impl Scope {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Context => "context",
            Self::Caller => "caller",
            Self::Agent => "agent",
        }
    }

    pub(super) fn default_life(self, run: &Run, prefix: &str) -> Life {
        let owner = run.owner().to_owned();
        let (time, holder) = match self {
            Self::Task => (Duration::ZERO, Holder::Task { owner, task: run.task_id().clone() }),
            Self::Context => (CONVERSATION_TTL, Holder::Context { owner, context: run.context_id().clone() }),
            Self::Caller | Self::Agent => return Life::Endless,
        };
        Life::AtLeast(time, Reminder { prefix: prefix.to_owned(), holder })
    }

    /// Where these values are. JSON keeps the parts apart whatever they hold, and the digest has a fixed
    /// length, so no context ID or key can reach into another's.
    pub(super) fn prefix(
        self,
        area: &str,
        Whose { agent, caller, origin, context, task }: &Whose<'_>,
    ) -> String {
        let owner = fingerprint(&match self {
            Self::Task => json!([agent, caller, origin, task]),
            Self::Context => json!([agent, caller, origin, context]),
            Self::Caller => json!([agent, caller, origin]),
            Self::Agent => json!([agent]),
        });
        format!("memory/{area}/{owner}/")
    }

    pub(super) fn erased_by(erasure: &Erasure) -> &'static [Self] {
        match erasure {
            Erasure::Task(_) => &[Self::Task],
            Erasure::Context(_) => &[Self::Task, Self::Context],
            Erasure::Origin(_) => &[Self::Task, Self::Context, Self::Caller],
        }
    }

    /// The erasures that remove what this task writes in this scope.
    pub(super) fn erasures(self, task: &Context) -> impl Iterator<Item = Erasure> {
        let origin = task.origin().clone();
        [
            Erasure::Task(task.task_id().clone()),
            Erasure::Context(task.context_id().clone()),
            Erasure::Origin(origin),
        ]
        .into_iter()
        .filter(move |erasure| Self::erased_by(erasure).contains(&self))
    }
}

/// What sets one task's memory apart from others'.
pub(super) struct Whose<'a> {
    pub(super) agent: &'a SpiffeId,
    pub(super) caller: &'a str,
    pub(super) origin: Option<&'a SpiffeId>,
    pub(super) context: &'a ContextId,
    pub(super) task: &'a TaskId,
}

impl<'a> Whose<'a> {
    pub(super) fn of(task: &'a Context) -> Self {
        let (agent, caller, origin) = (task.agent_id(), task.caller().as_str(), task.behalf().origin());
        Self { agent, caller, origin, context: task.context_id(), task: task.task_id() }
    }
}
