//! Whom a call by tag goes to.

use std::time::Duration;

use serde::Serialize;
use weave_a2a::{Error, ErrorKind};
use weave_guard::{Subject, is_denial};
use weave_id::SpiffeId;
use weave_tasks::fingerprint;

use super::{
    CallError, CallMonitor, CallOptions, Outbound, PendingCall, Route, call::Prepared, recorded::Recorded,
};
use crate::{FoundAgent, HealthStatus, Search};

/// What a target starts with to mean any agent whose capability has the tag that follows.
pub const TAG_PREFIX: &str = "tag:";

/// How many agents one call may dial in search of one that is there.
const MAX_DIALS: usize = 4;

#[derive(Clone)]
pub(super) enum Target {
    Agent(Route),
    Tag(String),
}

/// A call that may not know its callee yet.
#[derive(Clone)]
pub(super) struct Unrouted {
    pub(super) outbound: Outbound,
    pub(super) target: Target,
    pub(super) subject: Subject,
    pub(super) monitor: CallMonitor,
}

impl Outbound {
    /// The agents that fit `search`, less those that are suspended.
    pub async fn discover(&self, search: &Search) -> Result<Vec<FoundAgent>, CallError> {
        let discovery = self.0.settings.discovery.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::Unreachable, "there is no hub to ask; add a `hub` section to the config")
        })?;
        let mut found = discovery.find(search).await?;
        // An external peer proves no ID and is sent a credential, so only the roster may lead to one.
        let roster = self.roster();
        found.retain(|agent| roster.external(&agent.id).is_none() && !roster.is_suspended(&agent.id));
        Ok(found)
    }

    /// Whom [`call`](Self::call) would call now. For `tag:TAG` that is one of the healthiest agents whose
    /// `capability` has the tag, that our policy lets us call with `input`, and that can be reached.
    pub async fn choose<I: Serialize + ?Sized>(
        &self,
        target: &str,
        capability: &str,
        input: &I,
    ) -> Result<SpiffeId, CallError> {
        PendingCall::<()>::new(self, target, capability, input).callee().await
    }

    pub(super) fn target(&self, target: &str) -> Result<Target, CallError> {
        match target.strip_prefix(TAG_PREFIX).filter(|tag| !tag.is_empty()) {
            Some(tag) => Ok(Target::Tag(tag.to_owned())),
            None => self.route(target).map(Target::Agent),
        }
    }
}

impl Unrouted {
    /// A task's choice is journaled, so that a replay finds its child at the agent that has it.
    pub(super) async fn routed(self, options: &CallOptions, limit: Duration) -> Result<Prepared, CallError> {
        let tag = match &self.target {
            Target::Agent(route) => return Ok(self.to(route.clone())),
            Target::Tag(tag) => tag,
        };
        let choosing = async {
            let trying = self.monitor.with_retries(options, limit, || self.choose(tag, options));
            self.monitor.unless_stopped(trying).await?
        };
        let chosen = match &options.parent_task {
            None => choosing.await?,
            Some(parent_task) => {
                let Subject { action, arguments, .. } = &self.subject;
                let name =
                    format!("choose {TAG_PREFIX}{tag} {action} {}", fingerprint(&arguments.to_value()));
                let step = parent_task.run.step(&self.monitor.step_name(name));
                let recorded = match step.recorded::<Recorded>().await {
                    Some(recorded) => recorded,
                    None => {
                        let chosen = choosing.await.map(|id| id.as_str().into());
                        step.record(Recorded::try_from(chosen)?).await?
                    }
                };
                let chosen = Result::<serde_json::Value, CallError>::from(recorded)?;
                serde_json::from_value(chosen).map_err(Error::internal)?
            }
        };
        Ok(self.to(self.outbound.route(chosen.as_str())?))
    }

    async fn choose(&self, tag: &str, options: &CallOptions) -> Result<SpiffeId, CallError> {
        let candidates = self.candidates(tag).await?;
        if let [only] = &*candidates {
            return Ok(only.clone());
        }
        let (mut unreachable, mut denial) = (Vec::new(), None);
        for id in candidates {
            match self.to(self.outbound.route(id.as_str())?).try_policy(options.clone()).await {
                Ok(()) if self.outbound.0.transport.connect(&id).await.is_ok() => return Ok(id),
                Ok(()) => unreachable.push(id),
                Err(refusal) if is_denial(&refusal) => denial = Some(refusal),
                Err(failure) => return Err(failure.into()),
            }
            if unreachable.len() == MAX_DIALS {
                break;
            }
        }
        // The call has retries of its own, and says best why an agent cannot be reached.
        unreachable.into_iter().next().ok_or_else(|| {
            let problem = format!("no agent offers {:?} with the tag {tag:?}", self.subject.action);
            denial.unwrap_or_else(|| Error::new(ErrorKind::Unreachable, problem)).into()
        })
    }

    /// The healthiest first, and at random among equals. Those said to be down come last, as they may only have
    /// lost touch with the hub.
    async fn candidates(&self, tag: &str) -> Result<Vec<SpiffeId>, CallError> {
        let capability = &*self.subject.action;
        let mut found = self.outbound.discover(&Search::default().tag(tag).capability(capability)).await?;
        found.retain(|agent| agent.capabilities.iter().any(|offered| offered.name == capability));
        fastrand::shuffle(&mut found);
        found.sort_by_key(|agent| match agent.health {
            HealthStatus::Healthy => 0,
            HealthStatus::Degraded => 1,
            HealthStatus::Stopped => 2,
        });
        Ok(found.into_iter().map(|agent| agent.id).collect())
    }

    fn to(&self, route: Route) -> Prepared {
        let Self { outbound, subject, monitor, .. } = self.clone();
        Prepared { outbound, route, subject, monitor }
    }
}
