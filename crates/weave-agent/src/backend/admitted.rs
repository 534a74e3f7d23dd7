//! The engine's caller: a request that the guard has permitted, or a task that policy lets run again.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde_json::value::{RawValue, to_raw_value};
use weave_a2a::{Artifact, Call, Error, ErrorKind, Request, Timestamp};
use weave_guard::{Permitted, arguments_of, chain};
use weave_tasks::{Caller, NeededApproval, Outcome, Renewal, Run};

use super::task_events::Lineage;
use crate::{
    admission::{Admission, StoredAdmission},
    approvals::Requests,
    context::Services,
    handoff::AdmissionGuard,
    worker::{OUTPUT_ARTIFACT, Prepared, TaskRun, Work, Worker},
};

pub(crate) struct Admitted {
    pub(super) admission: Admission,
    pub(super) action: Arc<str>,
    /// What a first message starts.
    pub(super) work: Option<Box<dyn Work>>,
    pub(super) handoff: Option<AdmissionGuard>,
    renewal: Option<Renewal>,
    follow_up: Option<Box<RawValue>>,
    /// `None` for a task that runs again.
    lineage: Option<Lineage>,
    /// The requests that policy demands for its message.
    needed: Vec<NeededApproval>,
    /// Whether its first message has waited for such requests.
    has_waited: bool,
}

impl Admitted {
    pub(super) fn from_guard(
        permitted: Permitted<'_>,
        worker: &dyn Worker,
        requests: &Requests,
    ) -> Result<(Call<Box<Self>>, Request), Error> {
        let Permitted {
            call,
            owner,
            request,
            subject,
            permit,
            demands,
            delegation,
            renewal,
            is_only_repeat,
            mut attachments,
            scope,
            ..
        } = permitted;
        let is_alone = || request.as_send().is_some_and(|send| chain::is_about_renewal(&send.message));
        let renewal = renewal.map(|renewed| {
            let renewal = Renewal::new(serde_json::json!(renewed), renewed.expires_at);
            if is_alone() { renewal.alone() } else { renewal }
        });
        let Prepared { mut work, extensions } = attachments.take().unwrap_or_default();
        let mut follow_up = None;
        match (request.as_send(), &mut work) {
            (Some(send), Some(work)) => work.read_send(send),
            (Some(send), None) => follow_up = worker.follow_up_memo(send, &extensions),
            (None, _) => {}
        }
        let work = work.filter(|_| !is_only_repeat);
        let mut stored = StoredAdmission {
            operation: request.operation().into(),
            extensions,
            delegation,
            handoff: attachments.take(),
            send_memo: None,
            request_metadata: None,
            trace: scope.trace.child(),
        };
        let mut needed = Vec::new();
        if let Some(send) = request.as_send().filter(|_| !demands.is_empty()) {
            let arguments = match (&send.message.task_id, &subject) {
                (None, Some(subject)) => subject.arguments.clone(),
                _ => arguments_of(&send.message),
            };
            // A first message with no work starts no task, and must not come to have some by waiting.
            if work.is_some() || send.message.task_id.is_some() {
                needed = (requests.for_message(
                    &demands,
                    (&send.message, &send.metadata),
                    &arguments,
                    (owner.caller(), &stored.delegation.behalf),
                ))
                .map_err(|problem| Error::new(ErrorKind::TooLarge, problem))?;
            }
            stored.request_metadata = Some(send.metadata.clone()).filter(|it| !it.is_empty());
            stored.send_memo = worker.follow_up_memo(send, &[]);
            stored.handoff = stored.handoff.map(|granted| Arc::new(granted.postponed()));
        }
        let admitted = Self {
            admission: Admission { owner, permit, stored },
            action: subject.map(|subject| subject.action).unwrap_or_default(),
            work,
            handoff: attachments.take(),
            renewal,
            follow_up,
            lineage: Some(Lineage::of(scope)),
            needed,
            has_waited: false,
        };
        Ok((call.with_caller(Box::new(admitted)), request))
    }

    pub(super) fn resuming(admission: Admission, action: Arc<str>, work: Box<dyn Work>) -> Box<Self> {
        let work = Some(work);
        Box::new(Self {
            admission,
            action,
            work,
            handoff: None,
            renewal: None,
            follow_up: None,
            lineage: None,
            needed: Vec::new(),
            has_waited: false,
        })
    }

    /// For a task whose requests are approved. `needed` is what policy asks for now.
    pub(super) fn after_wait(mut self: Box<Self>, needed: Vec<NeededApproval>) -> Box<Self> {
        (self.needed, self.has_waited) = (needed, true);
        self
    }

    pub(super) fn outlives_a_crash(&self) -> bool {
        self.is_yet_to_wait() || self.work.as_ref().is_some_and(|work| work.is_durable())
    }

    fn is_yet_to_wait(&self) -> bool {
        !self.needed.is_empty() && !self.has_waited
    }

    /// It takes the box, which the task's future would otherwise keep for as long as it runs.
    pub(super) fn start(
        self: Box<Self>,
        run: Run,
        services: Arc<Services>,
    ) -> Option<BoxFuture<'static, Outcome>> {
        let Self { admission, work, handoff, has_waited, .. } = *self;
        let work = work?;
        // Its caller has a task by now, so a reply becomes that task's output.
        if has_waited && let Some(reply) = work.direct_reply(run.message()) {
            let mut output = Artifact::default();
            (output.artifact_id, output.parts) = (OUTPUT_ARTIFACT.into(), reply.parts);
            return Some(Box::pin(std::future::ready(Outcome::completed().with_artifact(output))));
        }
        Some(work.run(TaskRun { admission, run, handoff, services }))
    }
}

/// Boxed, since each future that passes it on would otherwise have room for it.
impl Caller for Box<Admitted> {
    fn owner(&self) -> &str {
        self.admission.owner.as_str()
    }

    fn action(&self) -> &str {
        &self.action
    }

    fn is_durable(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.is_durable())
    }

    fn code_version(&self) -> Option<&str> {
        self.work.as_ref()?.version()
    }

    fn must_save_first(&self) -> bool {
        self.handoff.is_some()
    }

    fn mirrors(&self) -> Option<&str> {
        self.work.as_ref()?.mirrors()
    }

    fn time_limit(&self) -> Option<Duration> {
        let delegated = self.admission.stored.delegation.rights.deadline.map(Timestamp::remaining);
        // The work's own time counts from its start.
        self.work.as_ref()?.timeout().filter(|_| !self.is_yet_to_wait()).into_iter().chain(delegated).min()
    }

    fn memo(&self) -> Option<Box<RawValue>> {
        let stored = &self.admission.stored;
        // Only a task that runs again needs its links again.
        if self.outlives_a_crash() || stored.delegation.links.is_empty() {
            return to_raw_value(stored).ok();
        }
        let mut stored = stored.clone();
        stored.delegation.drop_links();
        to_raw_value(&stored).ok()
    }

    fn follow_up_memo(&self) -> Option<Box<RawValue>> {
        self.follow_up.clone()
    }

    fn label(&self) -> Option<String> {
        let stored = &self.admission.stored;
        Some(self.lineage?.label(&stored.trace, &stored.delegation.behalf.chain))
    }

    fn needed_approvals(&self) -> &[NeededApproval] {
        &self.needed
    }

    fn renewal(&self) -> Option<Renewal> {
        self.renewal.clone()
    }
}
