//! The inbound guard's rules for approvers: the request's patterns and exclusions, then policy.

use std::{sync::Arc, time::Duration};

use futures::TryFutureExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use weave_a2a::{CustomRequest, Error, ErrorKind, Request, TaskId};
use weave_authz::{AuditLevel, AuditLog, Permit, Refusal};
use weave_id::SpiffeId;
use weave_tasks::{Engine, OpenApproval};

use super::{
    ApprovalAnswer, ApprovalPage, ApprovalRequest, Ruling, Terms,
    wire::{DECIDE, LIST, ListApprovals, check_id},
};
use crate::{
    bookmarks::Bookmarks,
    checkpoint::Checkpoint,
    executor::Capable,
    observe::ApprovalDecided,
    vigil::{Subject, Vigil, is_denial, refused},
};

const TASKS_PER_READ: usize = 200;
/// A page ends with the task that brings it to this many requests.
const REQUESTS_PER_PAGE: usize = 100;
// The work that one page may spend on requests that it does not show.
const MAX_READS: usize = 50;
const MAX_HIDDEN_BY_POLICY: usize = 1_000;
const MAX_TIME: Duration = Duration::from_secs(5);
const AUDIT_RETRY: Duration = Duration::from_secs(1);
const AUDIT_TRIES: u32 = 600;

/// Serves one call of an approver.
pub(crate) struct Desk<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    pub(crate) engine: &'a Engine<Capable>,
    pub(crate) bookmarks: &'a Bookmarks,
    pub(crate) approver: &'a SpiffeId,
}

/// What the audit log is told of one ruling.
struct Trail {
    log: AuditLog,
    level: AuditLevel,
    permit: Permit,
    details: Value,
}

impl Desk<'_> {
    pub(crate) async fn serve(&self, request: CustomRequest) -> Result<Value, Error> {
        match request.method() {
            LIST => self.list(request.params()?).await.map(|page| json!(page)),
            DECIDE => self.decide(request.params()?).await.map(|answer| json!(answer)),
            _ => Err(Error::unsupported(&Request::Custom(request))),
        }
    }

    /// A token names a task that has a request for this approver, or is a bookmark if the work ran out first.
    async fn list(&self, list: ListApprovals) -> Result<ApprovalPage, Error> {
        self.checkpoint.watch(self.approver, LIST, None).check().await?;
        check_id("pageToken", &list.page_token)?;
        let listing = format!("{LIST} {} {}", self.checkpoint.roster.own_id(), self.approver);
        let mut from = TaskId::from(self.bookmarks.resolve(&listing, &list.page_token).await?.as_str());
        let (began, mut approvals, mut hidden) = (Instant::now(), Vec::new(), 0);
        'reading: for _ in 0..MAX_READS {
            let (open, next) = self.engine.open_approvals(&from, TASKS_PER_READ).await?;
            for of_one_task in open.chunk_by(|one, other| one.task == other.task) {
                from = of_one_task[0].task.clone();
                if hidden >= MAX_HIDDEN_BY_POLICY || (hidden > 0 && began.elapsed() >= MAX_TIME) {
                    break 'reading;
                }
                let is_full = approvals.len() >= REQUESTS_PER_PAGE;
                for open in of_one_task {
                    let terms = terms_of(open)?;
                    if terms.objection_to(self.approver).is_some() {
                        continue;
                    }
                    match self.policy_shows(open, &terms).await? {
                        true if is_full => {
                            return Ok(ApprovalPage { approvals, next_page_token: from.to_string() });
                        }
                        true => approvals.push(shown(open, terms)?),
                        false => hidden += 1,
                    }
                }
            }
            let Some(next) = next else {
                return Ok(ApprovalPage { approvals, next_page_token: String::new() });
            };
            from = next;
        }
        Ok(ApprovalPage { approvals, next_page_token: self.bookmarks.save(&listing, &from).await? })
    }

    async fn policy_shows(&self, open: &OpenApproval, terms: &Terms) -> Result<bool, Error> {
        for operation in [LIST, DECIDE] {
            match self.vigil(operation, open, terms).check_for_listing().await {
                Ok(_) => {}
                Err(refusal) if is_denial(&refusal) => return Ok(false),
                Err(failure) => return Err(failure),
            }
        }
        Ok(true)
    }

    async fn decide(&self, ruling: Ruling) -> Result<ApprovalAnswer, Error> {
        let found = async {
            check_id("id", &ruling.id)?;
            self.engine.open_approval(&ruling.id).await
        };
        let open = match found.await {
            Ok(open) => open,
            Err(error) => {
                return self.checkpoint.watch(self.approver, DECIDE, None).check().await.and(Err(error));
            }
        };
        let terms = terms_of(&open)?;
        let vigil = self.vigil(DECIDE, &open, &terms);
        if let Some(objection) = terms.objection_to(self.approver) {
            return Err(vigil.refuse(objection).await);
        }
        let permit = vigil.check().await?;
        let digest = terms.digest();
        let answer = ruling.into_answer(self.approver.clone(), &digest)?;
        let trail = Trail {
            log: self.checkpoint.enforcer.audit().clone(),
            level: self.checkpoint.audit_level(&open.action),
            permit,
            details: json!({
                "approval_id": open.id,
                "task_id": open.task,
                "capability": open.action,
                "digest": digest,
                "approver": self.approver,
                "decision": answer.decision(),
            }),
        };
        let (observers, decision) = (self.checkpoint.observers.clone(), answer.decision());
        let (decision_id, task_id) = (trail.permit.decision_id().to_owned(), open.task.clone());
        // Spawned, so that an approver who hangs up cannot part the decision from its record.
        let taking = take(self.engine.clone(), open, json!(answer), trail).inspect_ok(move |()| {
            let event = ApprovalDecided { decision_id: &decision_id, task_id: &task_id, answer: decision };
            observers.iter().for_each(|all| all.each(|observer| observer.approval_decided(&event)));
        });
        tokio::spawn(taking).await.map_err(Error::internal)?.map(|()| answer)
    }

    fn vigil(&self, operation: &str, open: &OpenApproval, terms: &Terms) -> Vigil {
        let subject = Subject {
            action: open.action.clone(),
            arguments: Arc::new(terms.action.clone()),
            behalf: Default::default(),
        };
        self.checkpoint.watch(self.approver, operation, Some(&subject))
    }
}

/// The log and the store cannot be written as one. So a record comes first that claims only an attempt, and
/// without which nothing is decided; a second says how the attempt ended.
async fn take(engine: Engine<Capable>, open: OpenApproval, answer: Value, trail: Trail) -> Result<(), Error> {
    trail.write("APPROVAL_SUBMITTED").map_err(refused)?;
    trail.log.sync(&trail.permit).await.map_err(refused)?;
    let taken = engine.decide(&open, answer).await;
    match &taken {
        Ok(()) => trail.conclude("APPROVAL_DECIDED"),
        Err(error) if error.kind() == ErrorKind::TaskNotFound => trail.conclude("APPROVAL_TOO_LATE"),
        // A store that fails may have committed all the same, so neither can be claimed.
        Err(_) => {}
    }
    taken
}

impl Trail {
    fn write(&self, event: &str) -> Result<(), Refusal> {
        self.log.event(event, self.level, &self.permit, &self.details)
    }

    /// No ruling is let in while the log fails, so few of these can be waiting.
    fn conclude(self, event: &'static str) {
        let Err(refusal) = self.write(event) else { return };
        tracing::error!(event, details = %self.details, problem = refusal.detail(), "an audit record is delayed");
        tokio::spawn(async move {
            for _ in 0..AUDIT_TRIES {
                tokio::time::sleep(AUDIT_RETRY).await;
                if self.write(event).is_ok() {
                    return;
                }
            }
        });
    }
}

fn terms_of(open: &OpenApproval) -> Result<Terms, Error> {
    Terms::deserialize(&*open.request)
        .map_err(|_| Error::internal("a stored approval request cannot be read"))
}

fn shown(open: &OpenApproval, terms: Terms) -> Result<ApprovalRequest, Error> {
    Ok(ApprovalRequest {
        id: open.id.clone(),
        task_id: open.task.clone(),
        digest: terms.digest(),
        action: terms.action,
        title: terms.title,
        capability: open.action.to_string(),
        requester: open.owner.parse().map_err(Error::internal)?,
        chain: terms.behalf.chain,
        chain_attested_by: terms.behalf.attested_by,
        expires_at: open.expires_at,
    })
}
