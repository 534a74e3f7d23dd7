//! `ListApprovals`.

use std::time::Duration;

use tokio::time::Instant;
use weave_a2a::{Error, TaskId};
use weave_client::approvals::{ApprovalPage, ApprovalRequest, DECIDE, LIST, ListApprovals, check_id};
use weave_guard::{Asker, is_denial};

use super::{ApprovalService, request::Request};
use crate::backend::TaskBackend;

const TASKS_PER_READ: usize = 200;
/// A page ends with the task that brings it to this many requests.
const REQUESTS_PER_PAGE: usize = 100;
// The work that one page may spend on requests that it does not show.
const MAX_READS: usize = 50;
const MAX_HIDDEN_BY_POLICY: usize = 1_000;
const MAX_TIME: Duration = Duration::from_secs(5);

impl ApprovalService {
    pub(super) async fn list(&self, asker: Asker<'_>, list: ListApprovals) -> Result<ApprovalPage, Error> {
        let Some(id) = list.id else { return self.page(asker, &list.page_token).await };
        let approvals = Vec::from_iter(self.one(asker, &id).await?);
        Ok(ApprovalPage { approvals, next_page_token: String::new() })
    }

    async fn one(&self, asker: Asker<'_>, id: &str) -> Result<Option<ApprovalRequest>, Error> {
        let voter = self.0.voter(asker.id(), asker.user());
        let found = Request::find(&self.0, id).await?;
        match found.filter(|request| voter.objection(&request.terms).is_none()) {
            Some(request) if policy_shows(asker, &request).await? => Ok(Some(request.shown_to(voter))),
            _ => Ok(None),
        }
    }

    /// A token names a task that has a request for this approver, or is a bookmark if the work ran out first.
    async fn page(&self, asker: Asker<'_>, token: &str) -> Result<ApprovalPage, Error> {
        let TaskBackend { engine, bookmarks, .. } = &*self.0;
        check_id("pageToken", token)?;
        let voter = self.0.voter(asker.id(), asker.user());
        let listing = format!("{LIST} {} {}", asker.agent_id(), asker.owner().as_str());
        let mut from = TaskId::from(bookmarks.resolve(&listing, token).await?.as_str());
        let (began, mut approvals, mut hidden) = (Instant::now(), Vec::new(), 0);
        'reading: for _ in 0..MAX_READS {
            let (open, next) = engine.open_approvals(&from, TASKS_PER_READ).await?;
            for of_one_task in open.chunk_by(|one, other| one.task.id() == other.task.id()) {
                from = of_one_task[0].task.id().clone();
                if hidden >= MAX_HIDDEN_BY_POLICY || (hidden > 0 && began.elapsed() >= MAX_TIME) {
                    break 'reading;
                }
                let is_full = approvals.len() >= REQUESTS_PER_PAGE;
                for open in of_one_task {
                    let request = Request::read(open.clone())?;
                    if voter.objection(&request.terms).is_some() {
                        continue;
                    }
                    match policy_shows(asker, &request).await? {
                        true if is_full => {
                            return Ok(ApprovalPage { approvals, next_page_token: from.to_string() });
                        }
                        true => approvals.push(request.shown_to(voter)),
                        false => hidden += 1,
                    }
                }
            }
            let Some(next) = next else {
                return Ok(ApprovalPage { approvals, next_page_token: String::new() });
            };
            from = next;
        }
        Ok(ApprovalPage { approvals, next_page_token: bookmarks.save(&listing, &from).await? })
    }
}

async fn policy_shows(asker: Asker<'_>, request: &Request) -> Result<bool, Error> {
    let subject = request.subject();
    for operation in [LIST, DECIDE] {
        let decision = asker.decision(operation, Some(&subject)).about(request.stored.task.id());
        match decision.check_for_listing().await {
            Ok(_) => {}
            Err(refusal) if is_denial(&refusal) => return Ok(false),
            Err(failure) => return Err(failure),
        }
    }
    Ok(true)
}
