//! The engine's caller: proof that the guard has let a request in.

use std::time::Duration;

use weave_a2a::Timestamp;
use weave_tasks::{Caller, Origin, Renewal};

use super::Work;
use crate::{
    capability::Registered,
    checkpoint::Checkpoint,
    handoff::Hold,
    observe::Lineage,
    pass::{NoPass, Pass},
    sidecar::{Envelope, Forward},
};

/// A caller whose request was permitted. Only the guard can make one.
pub(crate) struct Admitted {
    pub(super) pass: Pass,
    pub(super) work: Option<Work>,
    pub(super) renewal: Option<Renewal>,
    pub(super) hold: Option<Hold>,
    /// For a follow-up to a sidecar's task.
    pub(super) envelope: Option<Box<Envelope>>,
    /// `None` for a task that runs again.
    pub(super) lineage: Option<Lineage>,
}

impl Admitted {
    /// Puts a durable task's first message through the guard again, before its handler runs again.
    pub(crate) async fn again(
        checkpoint: &Checkpoint,
        owner: &str,
        origin: &Origin,
        has_upstream: bool,
    ) -> Result<Self, NoPass> {
        let pass = Pass::again(checkpoint, owner, origin).await?;
        if has_upstream {
            // Its peer patterns have gone with it.
            let listed = &checkpoint.skills;
            if !listed.is_empty() && listed.iter().all(|skill| skill.name() != &*origin.action) {
                return Err(NoPass::Refused("the sidecar no longer offers its skill".into()));
            }
            let work = Work::Forward(Forward::again(origin.action.clone()));
            return Ok(Self {
                pass,
                work: Some(work),
                renewal: None,
                hold: None,
                envelope: None,
                lineage: None,
            });
        }
        let registered =
            (checkpoint.registry.get(&origin.action).filter(|found| found.capability.is_durable))
                .ok_or_else(|| NoPass::Refused("the agent has no durable capability of its name".into()))?;
        if registered.capability.handoff.is_some() && pass.memo.handoff.is_none() {
            return Err(NoPass::Refused("its capability now takes only handoffs".into()));
        }
        let job = (registered.prepare(&registered.arguments(&origin.message)))
            .map_err(|_| NoPass::Refused("its input does not fit the capability as it is now".into()))?;
        Ok(Self {
            pass,
            work: Some(Work::Run(registered.clone(), job)),
            renewal: None,
            hold: None,
            envelope: None,
            lineage: None,
        })
    }

    pub(crate) fn capability(&self) -> Option<&Registered> {
        match self.work.as_ref()? {
            Work::Run(registered, _) => Some(registered),
            Work::Forward(_) => None,
        }
    }

    pub(crate) fn take_hold(&mut self) -> Option<Hold> {
        self.hold.take()
    }

    pub(crate) fn into_parts(self) -> (Pass, Option<Work>) {
        (self.pass, self.work)
    }
}

impl Caller for Admitted {
    fn owner(&self) -> &str {
        self.pass.caller.as_str()
    }

    fn action(&self) -> &str {
        self.work.as_ref().map_or("", Work::action)
    }

    fn is_durable(&self) -> bool {
        self.work.as_ref().is_some_and(Work::is_durable)
    }

    fn time_limit(&self) -> Option<Duration> {
        let delegated = self.pass.memo.delegation.rights.deadline.map(Timestamp::remaining);
        self.work.as_ref()?.timeout().into_iter().chain(delegated).min()
    }

    fn memo(&self) -> serde_json::Value {
        let mut memo = self.pass.memo.clone();
        // Only a task that runs again needs its links again.
        if !self.is_durable() {
            memo.delegation.drop_links();
        }
        serde_json::json!(memo)
    }

    fn follow_up_memo(&self) -> serde_json::Value {
        serde_json::json!(self.envelope)
    }

    fn label(&self) -> Option<String> {
        let memo = &self.pass.memo;
        Some(self.lineage?.label(&memo.trace, &memo.delegation.behalf.chain))
    }

    fn renewal(&self) -> Option<Renewal> {
        self.renewal.clone()
    }
}
