//! An agent's capabilities as the worker of its tasks.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde_json::{Value, value::RawValue};
use weave_a2a::{Artifact, Error, Message, async_trait};
use weave_authz::Arguments;
use weave_guard::{Inbound, LiveDecision, SkillRule, Subject, Target, arguments_of, card::OwnCard};
use weave_tasks::{Origin, Outcome};

use super::{Job, Registered, Registry};
use crate::{
    Context,
    handoff::Charge,
    worker::{OUTPUT_ARTIFACT, TaskRun, Work, Worker, skill_of},
};

pub(crate) struct CapabilityWorker {
    pub(crate) registry: Registry,
    pub(crate) card: Arc<OwnCard>,
}

/// A capability with its input already parsed.
struct Invocation {
    registered: Arc<Registered>,
    job: Job,
}

#[async_trait]
impl Worker for CapabilityWorker {
    fn skills(&self) -> Vec<SkillRule> {
        self.registry.infos().map(|info| info.rule()).collect()
    }

    fn known_card(&self) -> Arc<OwnCard> {
        self.card.clone()
    }

    async fn target(&self, operation: &str, message: &Message) -> Target {
        let skill = skill_of(message, self.registry.default_name()).unwrap_or(operation);
        Target::new(Subject::new(skill, self.arguments(skill, message)))
            .with_known_action(self.registry.get(skill).is_some())
    }

    async fn admit(
        &self,
        inbound: &mut Inbound<'_>,
        _: &LiveDecision,
        _: &mut Vec<String>,
    ) -> Result<Option<Box<dyn Work>>, Error> {
        let Some((send, subject)) = inbound.first_send().zip(inbound.subject()) else { return Ok(None) };
        let registered = self.registry.select(&send.message)?.clone();
        let job = registered.prepare(&subject.arguments);
        let job = match registered.check_parts(&send.message) {
            // A missing member says more than the text that came in its place.
            Err(unread) if job.is_ok() || unread.field().is_none() => return Err(unread),
            _ => job?,
        };
        Ok(Some(Box::new(Invocation { registered, job })))
    }

    fn arguments(&self, skill: &str, message: &Message) -> Arguments {
        self.registry
            .get(skill)
            .map_or_else(|| arguments_of(message), |registered| registered.arguments(message))
    }

    fn is_journaled(&self) -> bool {
        true
    }

    fn check_version(&self, skill: &str, version: &str) -> Result<(), String> {
        let capability =
            &self.registry.get(skill).ok_or("the agent has no capability of its name")?.capability;
        if capability.version.iter().chain(&capability.resumed_versions).any(|known| known == version) {
            return Ok(());
        }
        let ours = capability.version.as_ref().map_or("no version".into(), |ours| format!("version {ours}"));
        Err(format!("the task began under version {version}, and the agent's code has {ours}"))
    }

    fn resume(&self, origin: &Origin, is_handoff: bool) -> Result<Box<dyn Work>, &'static str> {
        if !self.registry.get(&origin.action).is_some_and(|found| found.capability.is_durable) {
            return Err("the agent has no durable capability of its name");
        }
        self.begin(origin, None, is_handoff)
    }

    fn begin(
        &self,
        origin: &Origin,
        _: Option<&RawValue>,
        is_handoff: bool,
    ) -> Result<Box<dyn Work>, &'static str> {
        let registered =
            self.registry.get(&origin.action).ok_or("the agent has no capability of its name")?;
        if registered.capability.handoff.is_some() && !is_handoff {
            return Err("its capability now takes only handoffs");
        }
        let job = (registered.prepare(&registered.arguments(&origin.message)))
            .map_err(|_| "its input does not fit the capability as it is now")?;
        Ok(Box::new(Invocation { registered: registered.clone(), job }))
    }
}

impl Work for Invocation {
    fn run(self: Box<Self>, task: TaskRun) -> BoxFuture<'static, Outcome> {
        let TaskRun { admission, run, handoff, services } = task;
        let (granted, scope) = (admission.stored.handoff.clone(), admission.scope(run.task_id()));
        let context = Context::new(admission, self.registered.name.clone(), run, services);
        Box::pin(async move {
            let result = match granted {
                None => scope.around((self.job)(context)).await,
                Some(granted) => {
                    let parent = context.parent_task();
                    Box::pin(Charge::around(&granted, &parent, handoff, scope.around((self.job)(context))))
                        .await
                }
            };
            match result {
                Ok(Value::Null) => Outcome::completed(),
                Ok(output) => Outcome::completed().with_artifact(Artifact::new(OUTPUT_ARTIFACT, output)),
                Err(error) => error.into_outcome(),
            }
        })
    }

    fn is_durable(&self) -> bool {
        self.registered.capability.is_durable
    }

    fn version(&self) -> Option<&str> {
        self.registered.capability.version.as_deref()
    }

    fn timeout(&self) -> Option<Duration> {
        self.registered.capability.timeout
    }

    fn direct_reply(&self, message: &Message) -> Option<Message> {
        self.registered.capability.direct_reply.as_ref()?(message)
    }
}
