use std::sync::Arc;

use weave_a2a::{AgentCard, Call, Error, Request, Response, TaskId, async_trait};
use weave_authz::{Demand, Permit};
use weave_identity::VerifiedPeer;

use super::{Attachments, InboundPolicy, Target};
use crate::{Owner, Subject, arguments_of, chain::Delegation, observe::TraceScope};

/// What serves the A2A requests that a [`Guard`](super::Guard) permits.
///
/// Only [`serve`](Self::serve) comes after policy, so the other methods must change nothing.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Answers a permitted request. The future is dropped if the caller hangs up or loses its right.
    async fn serve(&self, permitted: Permitted<'_>) -> Result<Response, Error>;

    /// Whether it keeps a message unread until its [demands](Permitted::demands) are met. By default it does not, and a
    /// send that policy demands approval for is refused.
    fn waits_for_approval(&self) -> bool {
        false
    }

    /// What `request` is about. A task that is not `owner`'s must look exactly like none.
    ///
    /// By default there are no tasks, and a message is about the skill that it names.
    async fn target(&self, _owner: &Owner, request: &Request) -> Result<Target, Error> {
        match request.as_send() {
            _ if request.task_id().is_some() => Err(Error::task_not_found()),
            Some(send) => {
                let skill = send.message.skill()?.unwrap_or(request.operation());
                Ok(Target::new(Subject::new(skill, arguments_of(&send.message))))
            }
            None => Ok(Target::default()),
        }
    }

    /// The task that took a message under one of `owner`'s idempotency keys.
    async fn task_of_key(&self, _owner: &Owner, _key: &str) -> Result<Option<TaskId>, Error> {
        Ok(None)
    }

    /// The public card. By default there is none.
    async fn card(&self) -> Result<Arc<AgentCard>, Error> {
        Err(Error::unsupported(&Request::GetAgentCard))
    }
}

/// A request that has passed every check. Only the guard can make one.
#[non_exhaustive]
pub struct Permitted<'a> {
    /// Who calls, and what the binding carried. The idempotency key is split by the chain's origin.
    pub call: Call<VerifiedPeer>,
    /// Whose the task is, or is to be.
    pub owner: Owner,
    /// The request, without its chain.
    pub request: Request,
    /// What policy decided on. A backend runs this, and does not read it from the request again.
    pub subject: Option<Subject>,
    /// The decision, which is in the audit log.
    pub permit: Permit,
    /// The approvals without which its message may not be read. Only a backend that
    /// [waits for them](Backend::waits_for_approval) gets any.
    pub demands: Vec<Demand>,
    /// What the caller has proved, and may pass on.
    pub delegation: Delegation,
    /// For a message to an existing task: the fresh chain that it brought.
    pub renewal: Option<Delegation>,
    /// Whether it may only find the task of its idempotency key, and start none.
    pub is_only_repeat: bool,
    /// What the target and the stages have attached.
    pub attachments: Attachments,
    /// The request's span.
    pub scope: &'a TraceScope,
    /// For further decisions, such as on each entry of a list.
    pub policy: &'a InboundPolicy,
}
