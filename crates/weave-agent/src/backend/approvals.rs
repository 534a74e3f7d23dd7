//! The operations of approvers. A request's own patterns and exclusions hold beside policy.

use std::{sync::Arc, time::Duration};

use futures::TryFutureExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use weave_a2a::{CustomRequest, Error, ErrorKind, TaskId, async_trait};
use weave_authz::{AuditLevel, AuditLog, Permit, Refusal};
use weave_client::approvals::{
    ApprovalAnswer, ApprovalDecision, ApprovalPage, ApprovalRequest, DECIDE, LIST, ListApprovals, check_id,
};
use weave_guard::{
    Asker, Operations, Subject, Target, is_denial,
    observe::{ApprovalDecided, TraceScope},
    refused,
};
use weave_id::SpiffeId;
use weave_tasks::{Engine, OpenApproval};

use super::{TaskBackend, TaskExecutor};
use crate::approvals::Terms;

const TASKS_PER_READ: usize = 200;
/// A page ends with the task that brings it to this many requests.
const REQUESTS_PER_PAGE: usize = 100;
// The work that one page may spend on requests that it does not show.
const MAX_READS: usize = 50;
const MAX_HIDDEN_BY_POLICY: usize = 1_000;
const MAX_TIME: Duration = Duration::from_secs(5);
const AUDIT_RETRY: Duration = Duration::from_secs(1);
const AUDIT_TRIES: u32 = 600;

/// Serves `ListApprovals` and `DecideApproval`.
pub(crate) struct ApprovalService(pub(crate) Arc<TaskBackend>);

/// The open request that a decision names, or why there is none. Only a permitted caller is told why.
struct Found(Result<(OpenApproval, Terms), Error>);

/// What the audit log is told of one decision.
struct DecisionRecord {
    log: AuditLog,
    level: AuditLevel,
    permit: Arc<Permit>,
    details: Value,
    /// All that comes of the action, so that it can be erased.
    payload: Value,
}

#[async_trait]
impl Operations for ApprovalService {
    fn methods(&self) -> &'static [&'static str] {
        &[LIST, DECIDE]
    }

    /// A decision is judged by the action that it would approve.
    async fn target(&self, approver: &weave_guard::Owner, request: &CustomRequest) -> Result<Target, Error> {
        if request.method() == LIST {
            return Ok(Target::default());
        }
        let found = self.find(request.params::<ApprovalDecision>()?.id()).await;
        if let (Ok((open, _)), Some(scope)) = (&found, TraceScope::current()) {
            scope.note_task(&open.task);
        }
        let target = found.as_ref().map_or_else(
            |_| Target::default(),
            |(open, terms)| Target::new(subject_of(open, terms)).with_objection(terms.objection_to(approver.actor())),
        );
        Ok(target.with_attachment(Found(found)))
    }

    async fn serve(&self, asker: Asker<'_>, request: CustomRequest) -> Result<Value, Error> {
        match asker.attachments().get() {
            None => self.list(asker, request.params()?).await.map(|page| json!(page)),
            Some(Found(Ok((open, terms)))) => {
                Ok(json!(self.decide(asker, open, terms, request.params()?).await?))
            }
            Some(Found(Err(error))) => Err(error.clone()),
        }
    }
}

impl ApprovalService {
    /// A token names a task that has a request for this approver, or is a bookmark if the work ran out first.
    async fn list(&self, asker: Asker<'_>, list: ListApprovals) -> Result<ApprovalPage, Error> {
        let TaskBackend { engine, bookmarks, .. } = &*self.0;
        check_id("pageToken", &list.page_token)?;
        let listing = format!("{LIST} {} {}", asker.agent_id(), asker.id());
        let mut from = TaskId::from(bookmarks.resolve(&listing, &list.page_token).await?.as_str());
        let (began, mut approvals, mut hidden) = (Instant::now(), Vec::new(), 0);
        'reading: for _ in 0..MAX_READS {
            let (open, next) = engine.open_approvals(&from, TASKS_PER_READ).await?;
            for of_one_task in open.chunk_by(|one, other| one.task == other.task) {
                from = of_one_task[0].task.clone();
                if hidden >= MAX_HIDDEN_BY_POLICY || (hidden > 0 && began.elapsed() >= MAX_TIME) {
                    break 'reading;
                }
                let is_full = approvals.len() >= REQUESTS_PER_PAGE;
                for open in of_one_task {
                    let terms = terms_of(open)?;
                    if terms.objection_to(asker.id()).is_some() {
                        continue;
                    }
                    match policy_shows(asker, open, &terms).await? {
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
        Ok(ApprovalPage { approvals, next_page_token: bookmarks.save(&listing, &from).await? })
    }

    async fn find(&self, id: &str) -> Result<(OpenApproval, Terms), Error> {
        check_id("id", id)?;
        let open = self.0.engine.open_approval(id).await?;
        terms_of(&open).map(|terms| (open, terms))
    }

    async fn decide(
        &self,
        asker: Asker<'_>,
        open: &OpenApproval,
        terms: &Terms,
        decision: ApprovalDecision,
    ) -> Result<ApprovalAnswer, Error> {
        let (policy, digest) = (asker.policy(), terms.digest());
        let answer = decision.into_answer(asker.id().clone(), &digest)?;
        let log = policy.enforcer().audit().clone();
        let record = DecisionRecord {
            payload: match log.includes_approvals() {
                true => json!({
                    "title": terms.title,
                    "action": terms.action,
                    "digest": digest,
                    "feedback": answer.feedback(),
                }),
                false => json!({"digest": digest}),
            },
            log,
            level: policy.audit_level(&open.action),
            permit: asker.permit().clone(),
            details: json!({
                "approval_id": open.id,
                "task_id": open.task,
                "capability": open.action,
                "requester": &*open.owner,
                "origin": terms.behalf.origin().map_or(&*open.owner, SpiffeId::as_str),
                "approver": asker.id(),
                "decision": answer.decision(),
            }),
        };
        let (observers, decision) = (policy.observers().cloned(), answer.decision());
        let (permit, task_id) = (asker.permit().clone(), open.task.clone());
        // Spawned, so that an approver who hangs up cannot part the decision from its record.
        let taking = take(self.0.engine.clone(), open.clone(), json!(answer), record).inspect_ok(move |()| {
            let event =
                ApprovalDecided { decision_id: permit.decision_id(), task_id: &task_id, answer: decision };
            observers.iter().for_each(|all| all.each(|observer| observer.approval_decided(&event)));
        });
        tokio::spawn(taking).await.map_err(Error::internal)?.map(|()| answer)
    }
}

async fn policy_shows(asker: Asker<'_>, open: &OpenApproval, terms: &Terms) -> Result<bool, Error> {
    let subject = subject_of(open, terms);
    for operation in [LIST, DECIDE] {
        let decision = asker.decision(operation, Some(&subject)).about(&open.task);
        match decision.check_for_listing().await {
            Ok(_) => {}
            Err(refusal) if is_denial(&refusal) => return Ok(false),
            Err(failure) => return Err(failure),
        }
    }
    Ok(true)
}

fn subject_of(open: &OpenApproval, terms: &Terms) -> Subject {
    Subject::new(open.action.clone(), terms.action.clone())
}

/// The log and the store cannot be written as one. So a record comes first that claims only an attempt, and
/// without which nothing is decided; a second says how the attempt ended.
async fn take(
    engine: Engine<TaskExecutor>,
    open: OpenApproval,
    answer: Value,
    record: DecisionRecord,
) -> Result<(), Error> {
    record.write("APPROVAL_SUBMITTED").await.map_err(refused)?;
    record.log.sync(&record.permit).await.map_err(refused)?;
    let taken = engine.decide(&open, answer).await;
    match &taken {
        Ok(()) => record.conclude("APPROVAL_DECIDED").await,
        Err(error) if error.kind() == ErrorKind::TaskNotFound => record.conclude("APPROVAL_TOO_LATE").await,
        // A store that fails may have committed all the same, so neither can be claimed.
        Err(_) => {}
    }
    taken
}

impl DecisionRecord {
    async fn write(&self, event: &str) -> Result<(), Refusal> {
        self.log.event_with_payload(event, self.level, &self.permit, &self.details, Some(&self.payload)).await
    }

    /// No decision is let in while the log fails, so few of these can be waiting.
    async fn conclude(self, event: &'static str) {
        let Err(refusal) = self.write(event).await else { return };
        tracing::error!(event, details = %self.details, problem = refusal.detail(), "an audit record is delayed");
        tokio::spawn(async move {
            for _ in 0..AUDIT_TRIES {
                tokio::time::sleep(AUDIT_RETRY).await;
                if self.write(event).await.is_ok() {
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
        requester: open.owner.parse::<weave_guard::Owner>().map_err(Error::internal)?.caller().clone(),
        chain: terms.behalf.chain,
        chain_attested_by: terms.behalf.attested_by,
        expires_at: open.expires_at,
    })
}
