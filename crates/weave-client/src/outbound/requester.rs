//! The outbound guard for a program outside this process, which cannot wait as long as a task can.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use weave_a2a::{Client, Error, ErrorKind, TaskId};
use weave_id::SpiffeId;
use weave_tasks::{Records, WaitingWork, fingerprint};

use super::{CallError, CallOptions, NonAgentCall, Outbound, open_call::OpenCall};
use crate::{ParentTask, WithheldCall};

/// Time enough for the writes that open or spend a request.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(1);

/// For whom a [route](crate::proxy::Route) is asked: a running task, a person, or ourselves. Cheap to clone.
#[derive(Clone)]
pub struct Requester {
    outbound: Outbound,
    records: Arc<dyn Records>,
    task: Option<(Arc<ParentTask>, CancellationToken)>,
    peers: Option<Arc<dyn PeerClients>>,
}

/// A listener's own way to other agents, so that a route's calls are made exactly as its A2A calls are.
pub trait PeerClients: Send + Sync {
    /// What [`Requester::client_of`] gives.
    fn client_of(&self, peer: &SpiffeId, give_up: CancellationToken) -> Client;
}

/// What policy has not refused.
#[must_use]
#[expect(
    clippy::large_enum_variant,
    reason = "it is taken apart at once, and the large one is the usual one"
)]
pub enum Admission {
    /// It may be made now.
    Permitted(PermittedCall),
    /// It may be made later.
    Pending(Pending),
}

/// What a call still waits for. The same call finds it again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Pending {
    /// Policy demands approval.
    #[error("the call waits for approval")]
    Approval,
    /// The task's chain, or its person's sign-in, has expired.
    #[error("the call waits for the task's caller to return, whose credentials have expired")]
    Renewal,
}

/// A call that policy allows, for as long as it does.
#[must_use]
pub struct PermittedCall {
    open: OpenCall,
    requester: Requester,
}

impl Requester {
    /// Ourselves, or the person that `outbound` is [for](Outbound::for_user_until).
    pub fn new(outbound: Outbound, records: Arc<dyn Records>) -> Self {
        Self { outbound, records, task: None, peers: None }
    }

    /// A task, whose calls end once `ended` is canceled.
    #[must_use]
    pub fn for_task(self, task: Arc<ParentTask>, ended: CancellationToken) -> Self {
        Self { task: Some((task, ended)), ..self }
    }

    /// Has `peers` make its [clients](Self::client_of).
    #[must_use]
    pub fn calling_through(self, peers: Arc<dyn PeerClients>) -> Self {
        Self { peers: Some(peers), ..self }
    }

    /// Every A2A operation on `peer`, for this requester. A send waits for the approvals that our policy demands
    /// until `give_up` is canceled, and then fails with [`CallError::NeedsApproval`].
    pub fn client_of(&self, peer: &SpiffeId, give_up: CancellationToken) -> Client {
        if let Some(peers) = &self.peers {
            return peers.client_of(peer, give_up);
        }
        let options = CallOptions { give_up: Some(give_up), ..self.options() };
        self.outbound.client_for(self.outbound.route_to(peer.clone()), options)
    }

    /// The way to other agents.
    pub fn outbound(&self) -> &Outbound {
        &self.outbound
    }

    /// The agent's store.
    pub fn records(&self) -> &Arc<dyn Records> {
        &self.records
    }

    /// The task, if it is one.
    pub fn task(&self) -> Option<&Arc<ParentTask>> {
        self.task.as_ref().map(|(task, _)| task)
    }

    /// Whose request it is: the task's caller and origin, or the person. It is empty for ourselves.
    pub fn owner(&self) -> &str {
        match (self.task(), &self.outbound.1) {
            (Some(task), _) => task.run.owner(),
            (None, Some(signed_in)) => signed_in.user.id().as_str(),
            (None, None) => "",
        }
    }

    /// Drops `work` if the task stops running, or the person's token expires.
    pub async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Result<T, CallError> {
        let (done, kind, problem) = match (&self.task, &self.outbound.1) {
            (Some((_, ended)), _) => (
                ended.run_until_cancelled(work).await,
                ErrorKind::ConnectionLost,
                "the token's task stopped running during the call",
            ),
            (None, Some(signed_in)) => (
                timeout(signed_in.until.remaining(), work).await.ok(),
                ErrorKind::Unauthenticated,
                "the token expired during the call",
            ),
            (None, None) => return Ok(work.await),
        };
        done.ok_or_else(|| Error::new(kind, problem).into())
    }

    /// Asks policy, and waits for up to `patience` for what is then missing. An approval serves one call.
    pub async fn admit(&self, call: &NonAgentCall, patience: Duration) -> Result<Admission, CallError> {
        let (options, patience) = (&self.options(), patience.max(SHORTEST_PATIENCE));
        let mut approved = Vec::new();
        loop {
            // With no task there is nowhere to keep a request, so a demand refuses the call.
            let met = self.task().map(|_| &*approved);
            let withheld = match self.outbound.open_non_agent(options, call, met).await {
                Ok(open) if !call.is_onward() || self.is_fresh(options, patience).await? => {
                    return Ok(Admission::Permitted(PermittedCall { open, requester: self.clone() }));
                }
                Ok(open) => {
                    open.end(false);
                    return Ok(Admission::Pending(Pending::Renewal));
                }
                Err(CallError::NeedsApproval(withheld)) => withheld,
                Err(refusal) => return Err(refusal),
            };
            // An approval is not spent on a call that must then wait for something else.
            if call.is_onward() && !self.is_fresh(options, patience).await? {
                return Ok(Admission::Pending(Pending::Renewal));
            }
            if !self.unless_ended(Box::pin(self.spend_approval(&withheld, patience))).await?? {
                return Ok(Admission::Pending(Pending::Approval));
            }
            approved.push(*withheld);
        }
    }

    /// Whether `call` would be allowed now, or might be with other arguments. The decision is audited.
    pub async fn could_permit(&self, call: &NonAgentCall) -> Result<bool, CallError> {
        self.outbound.could_permit_as(&self.options(), call).await
    }

    /// Audits `call` as denied for `reason`, without asking policy.
    pub async fn refuse(&self, call: &NonAgentCall, reason: &str) -> CallError {
        self.outbound.refuse_as(&self.options(), call, reason).await
    }

    fn options(&self) -> CallOptions {
        CallOptions { signed_in: self.outbound.1.clone(), ..CallOptions::unjournaled(self.task().cloned()) }
    }

    async fn is_fresh(&self, options: &CallOptions, patience: Duration) -> Result<bool, CallError> {
        if self.task().is_none_or(|task| task.is_fresh()) {
            return Ok(true);
        }
        let confirmed = self.unless_ended(Box::pin(timeout(patience, options.confirm()))).await?;
        Ok(confirmed.ok().transpose()?.is_some())
    }

    /// Gives false if the requests are still open.
    async fn spend_approval(&self, call: &WithheldCall, patience: Duration) -> Result<bool, CallError> {
        let Some(task) = self.task() else {
            return Err(call.refused("no task can wait for approval").into());
        };
        let (step, name) = (task.unjournaled_step().await, fingerprint(call.action()));
        // The first wait spends nothing, so its time cannot run out between the spending and the call.
        for user in [None, Some(TaskId::generate().as_str())] {
            let waiting = task.await_demands(&step, WaitingWork { name: &name, user }, call, Duration::MAX);
            let Ok(decided) = timeout(patience, waiting).await else { return Ok(false) };
            decided??;
        }
        Ok(true)
    }
}

impl PermittedCall {
    /// Runs a part of the call. It is dropped if policy stops allowing the call, or the requester ends.
    ///
    /// `work` is pinned elsewhere, or each future around it would hold another copy.
    pub async fn watch<T>(&mut self, work: impl Future<Output = T> + Unpin) -> Result<T, CallError> {
        let Self { open, requester } = self;
        requester.unless_ended(pin!(open.watch(work))).await?
    }

    /// Ends its span.
    pub fn end(self, is_success: bool) {
        self.open.end(is_success);
    }
}

impl fmt::Debug for Requester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Requester").field("owner", &self.owner()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Permitted(call) => call.fmt(f),
            Self::Pending(pending) => pending.fmt(f),
        }
    }
}

impl fmt::Debug for PermittedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PermittedCall").finish_non_exhaustive()
    }
}
