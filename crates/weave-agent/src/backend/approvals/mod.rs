//! The operations of approvers. A request's own approvers and exclusions hold beside policy.

mod decide;
mod list;
mod record;
mod request;

use std::sync::Arc;

use serde_json::{Value, json};
use weave_a2a::{CustomRequest, Error, async_trait};
use weave_client::approvals::{ApprovalDecision, DECIDE, LIST};
use weave_guard::{Asker, Operations, Owner, Target, observe::TraceScope};
use weave_id::{SpiffeId, User};

use self::request::{Request, not_open};
use super::TaskBackend;
use crate::approvals::Voter;

/// Serves `ListApprovals` and `DecideApproval`.
pub(crate) struct ApprovalService(pub(crate) Arc<TaskBackend>);

/// The request that a decision names, or why there is none. Only a permitted caller is told why.
struct Found(Result<Request, Error>);

#[async_trait]
impl Operations for ApprovalService {
    fn methods(&self) -> &'static [&'static str] {
        &[LIST, DECIDE]
    }

    /// A decision is judged by the action that it would approve.
    async fn target(&self, approver: &Owner, call: &CustomRequest) -> Result<Target, Error> {
        if call.method() == LIST {
            return Ok(Target::default());
        }
        let missing = |error| Ok(Target::default().with_attachment(Found(Err(error))));
        let request = match Request::find(&self.0, call.params::<ApprovalDecision>()?.id()).await {
            Ok(Some(request)) => request,
            Ok(None) => return missing(not_open()),
            Err(error) => return missing(error),
        };
        let objection = self.0.voter(approver.caller(), approver.stated_user()).objection(&request.terms);
        // To all but its approvers, a request that has ended is like none.
        if objection.is_some() && request.outcome.is_some() {
            return missing(not_open());
        }
        if let Some(scope) = TraceScope::current() {
            scope.note_task(request.stored.task.id());
        }
        Ok(Target::new(request.subject()).with_objection(objection).with_attachment(Found(Ok(request))))
    }

    async fn serve(&self, asker: Asker<'_>, call: CustomRequest) -> Result<Value, Error> {
        match asker.attachments().get() {
            None => Ok(json!(self.list(asker, call.params()?).await?)),
            Some(Found(Ok(request))) => Ok(json!(self.decide(asker, request, call.params()?).await?)),
            Some(Found(Err(error))) => Err(error.clone()),
        }
    }
}

impl TaskBackend {
    fn voter<'a>(&'a self, caller: &'a SpiffeId, user: Option<&'a User>) -> Voter<'a> {
        Voter { caller, user, holders: &self.services.svid_holders }
    }
}
