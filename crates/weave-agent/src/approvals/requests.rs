//! Makes a task's requests, whether its code or a policy asks for them.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use weave_a2a::{Message, Metadata, TaskId};
use weave_authz::{Arguments, Demand};
use weave_client::{ParentTask, RequestWriter, WithheldCall, approvals::beyond_arguments};
use weave_guard::chain::Behalf;
use weave_id::SpiffeId;
use weave_tasks::{NeededApproval, fingerprint};

use super::{Approval, ApprovalWebhook, Terms, webhook::Announcement};

/// What an agent's requests share.
#[derive(Clone)]
pub(crate) struct Requests {
    pub(crate) agent: SpiffeId,
    pub(crate) webhook: Option<ApprovalWebhook>,
}

impl Requests {
    /// The status message that tells the caller of a request.
    pub(crate) fn note(terms: &Terms, capability: &str, id: &str) -> Message {
        let title = if terms.title.is_empty() { capability } else { &terms.title };
        let mut note = Message::agent(format!("{title} needs a decision on approval request {id}"));
        note.metadata.insert("approvalId".into(), id.into());
        note
    }

    /// What the webhook is told, if there is one.
    pub(crate) fn announcement(
        &self,
        terms: &Terms,
        task_id: &TaskId,
        capability: &str,
        id: &str,
    ) -> Option<String> {
        Some(self.webhook.as_ref()?.body(&Announcement {
            id,
            task_id,
            agent: &self.agent,
            capability,
            requester: &terms.caller,
            user: terms.behalf.user.as_ref().map(ToString::to_string),
            approvers: &terms.approvers,
            quorum: terms.quorum(),
        }))
    }

    /// The requests for a caller's message, whose input is `arguments`.
    pub(crate) fn for_message(
        &self,
        demands: &[Demand],
        (message, request_metadata): (&Message, &Metadata),
        arguments: &Arguments,
        (caller, behalf): (&SpiffeId, &Behalf),
    ) -> Result<Vec<NeededApproval>, String> {
        if demands.is_empty() {
            return Ok(Vec::new());
        }
        let input = arguments.to_value().into_owned();
        // Nothing that the work may read must hide behind what policy calls the input.
        let (action, input) = match beyond_arguments(arguments, message, request_metadata) {
            Some(whole) => (whole.into(), Some(input)),
            None => (input, None),
        };
        self.for_each(demands, &action, |approval| {
            let (mut terms, lifetime) = approval.into_terms(caller.clone(), behalf.clone())?;
            terms.input.clone_from(&input);
            Ok((terms, lifetime))
        })
    }

    fn for_each(
        &self,
        demands: &[Demand],
        action: &Value,
        terms_of: impl Fn(Approval) -> crate::Result<(Terms, Duration)>,
    ) -> Result<Vec<NeededApproval>, String> {
        let request = |(place, demand): (usize, &Demand)| {
            let (terms, expires_in) =
                terms_of(Approval::demanded(demand, action)).map_err(|error| error.to_string())?;
            // A title may change from one decision to the next, and must not make anyone approve again.
            let twins = demands[..place].iter().filter(|earlier| earlier.asks_same_as(demand)).count();
            let key =
                fingerprint(&json!([demand.approvers(), demand.quorum(), demand.signed_in_within(), twins]));
            let (request, requests) = (Arc::new(json!(terms)), self.clone());
            Ok(NeededApproval {
                key,
                request,
                expires_in,
                describe: Arc::new(move |task, id| {
                    (
                        Self::note(&terms, task.action(), id),
                        requests.announcement(&terms, task.id(), task.action(), id),
                    )
                }),
            })
        };
        demands.iter().enumerate().map(request).collect()
    }
}

impl RequestWriter for Requests {
    fn requests_for(&self, task: &ParentTask, call: &WithheldCall) -> Result<Vec<NeededApproval>, String> {
        self.for_each(call.demands(), call.action(), |approval| {
            let (mut terms, lifetime) =
                approval.into_terms(task.caller.clone(), task.delegation.behalf.clone())?;
            terms.sender = Some(self.agent.clone());
            Ok((terms, lifetime))
        })
    }
}
