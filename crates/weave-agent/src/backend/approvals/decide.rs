//! `DecideApproval`.

use std::sync::Arc;

use serde_json::{Value, json};
use weave_a2a::Error;
use weave_client::approvals::{ApprovalAnswer, ApprovalDecision, DECIDE, Hindrance, Vote};
use weave_guard::{
    Asker,
    observe::{ApprovalDecided, Decision},
};
use weave_id::User;
use weave_tasks::{StoredApproval, Tally};

use super::{
    ApprovalService,
    record::VoteRecord,
    request::{Request, not_open, read_votes, without_feedback},
};
use crate::{
    approvals::Terms,
    backend::{TaskBackend, task_events::read_label},
};

/// A vote on its way to the store.
struct Ballot {
    backend: Arc<TaskBackend>,
    terms: Terms,
    vote: Vote,
    /// With the claims that the vote leaves out.
    user: Option<User>,
}

/// What became of one.
enum Cast {
    Counted(ApprovalAnswer),
    /// Another vote got in first, beside which this one cannot count.
    Hindered(Hindrance),
    Closed,
}

impl ApprovalService {
    pub(super) async fn decide(
        &self,
        asker: Asker<'_>,
        request: &Request,
        decision: ApprovalDecision,
    ) -> Result<ApprovalAnswer, Error> {
        if request.outcome.is_some() {
            return Err(request.too_late());
        }
        let (decision, feedback) = decision.checked(&request.terms.digest())?;
        let voter = self.0.voter(asker.id(), asker.user());
        if let Some(hindrance) = voter.hindrance(&request.terms, &request.votes, decision) {
            return Err(refuse(asker, request, hindrance).await);
        }
        let vote = voter.vote(decision, feedback);
        let record = VoteRecord::new(asker, request, &vote);
        let (backend, terms) = (self.0.clone(), request.terms.clone());
        let ballot = Ballot { backend, terms, vote, user: asker.user().cloned() };
        let (stored, observers) = (request.stored.clone(), asker.policy().observers().cloned());
        let permit = asker.permit().clone();
        // Spawned, so that an approver who hangs up cannot part the vote from its record.
        let casting = tokio::spawn(async move {
            let cast = ballot.cast(&stored, record).await?;
            if let (Cast::Counted(_), Some(observers)) = (&cast, observers) {
                let (decision_id, task_id) = (permit.decision_id(), stored.task.id());
                let trace_id = read_label(&stored.task).map(|label| label.0.trace_id);
                let event = ApprovalDecided { decision_id, task_id, trace_id, answer: decision };
                observers.each(|observer| observer.approval_decided(&event));
            }
            Ok::<_, Error>(cast)
        });
        match casting.await.map_err(Error::internal)?? {
            Cast::Counted(answer) => Ok(answer),
            Cast::Hindered(hindrance) => Err(refuse(asker, request, hindrance).await),
            Cast::Closed => {
                let closed = Request::find(&self.0, &request.stored.id).await.ok().flatten();
                Err(closed.map_or_else(not_open, |closed| closed.too_late()))
            }
        }
    }
}

async fn refuse(asker: Asker<'_>, request: &Request, Hindrance { reason, message }: Hindrance) -> Error {
    let decision = asker.decision(DECIDE, Some(&request.subject())).about(request.stored.task.id());
    decision.refuse(&message).await.with_metadata("reason", reason)
}

impl Ballot {
    /// The log and the store cannot be written as one. So a record comes first that claims only an attempt, and
    /// without which nothing is counted; a second says how the attempt ended.
    async fn cast(self, request: &StoredApproval, record: VoteRecord) -> Result<Cast, Error> {
        record.submit().await?;
        let engine = self.backend.engine.clone();
        // A store that fails may have committed all the same, so no second record can be written then.
        let cast = engine.vote(request, move |earlier| self.count(earlier)).await?.unwrap_or(Cast::Closed);
        match &cast {
            Cast::Counted(answer) => record.counted(answer).await,
            Cast::Hindered(_) | Cast::Closed => record.too_late().await,
        }
        Ok(cast)
    }

    /// This runs against the very votes that the write replaces, so that two at once cannot both be one person's.
    fn count(&self, earlier: &[Arc<Value>]) -> Result<(Option<Tally>, Cast), Error> {
        let (Self { terms, vote, .. }, earlier) = (self, read_votes(earlier)?);
        let voter = self.backend.voter(&vote.caller, self.user.as_ref());
        if let Some(hindrance) = voter.hindrance(terms, &earlier, vote.decision) {
            return Ok((None, Cast::Hindered(hindrance)));
        }
        let told = ApprovalAnswer::after(without_feedback(earlier.clone()), vote.clone(), terms.quorum());
        let answer = || json!(ApprovalAnswer::after(earlier.clone(), vote.clone(), terms.quorum()));
        let refused = |ending: &str| {
            let feedback = vote.feedback.as_ref().map(|words| format!(": {words}")).unwrap_or_default();
            Tally::Refused(answer(), format!("{ending}{feedback}"))
        };
        let tally = match vote.decision {
            Decision::Approved if told.is_approved() => Tally::Approved(answer()),
            Decision::Approved => Tally::Open(json!(vote)),
            Decision::ChangesRequested => refused("was sent back for changes"),
            _ => refused("was rejected"),
        };
        Ok((Some(tally), Cast::Counted(told)))
    }
}
