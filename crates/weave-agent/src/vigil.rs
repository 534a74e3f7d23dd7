//! What both guards do with a call: decide it, then decide it again at each change of policy while it is open.

use std::sync::Arc;

use futures::StreamExt;
use serde_json::Value;
use weave_a2a::{Error, EventStream, Message, Request, Response};
use weave_authz::{AuditLevel, Changes, Enforcer, Permit, PolicyInput, Refusal, RefusalKind};

use crate::{
    Roster,
    delegation::{self, Behalf},
    observe::Witness,
    standing::StandingChanges,
};

/// Watches over one call.
pub(crate) struct Vigil {
    witness: Witness,
    enforcer: Enforcer,
    /// Taken before the first decision, so that no change falls in between.
    changes: Changes,
    roster: Arc<Roster>,
    standing_changes: StandingChanges,
    input: PolicyInput,
    level: AuditLevel,
}

/// The capability that a request concerns, and the input that its task began with.
#[derive(Clone)]
pub(crate) struct Subject {
    pub(crate) action: Arc<str>,
    pub(crate) arguments: Arc<Value>,
    pub(crate) behalf: Behalf,
}

impl Vigil {
    pub(crate) fn new(
        witness: Witness,
        enforcer: &Enforcer,
        roster: &Arc<Roster>,
        input: PolicyInput,
        subject: Option<&Subject>,
        level: AuditLevel,
    ) -> Self {
        let input = witness.mark(input);
        let input = match subject {
            Some(subject) => input
                .with_action(&*subject.action)
                .with_arguments(subject.arguments.clone())
                .with_chain(subject.behalf.chain.clone(), subject.behalf.attested_by.clone()),
            None => input,
        };
        Self {
            witness,
            enforcer: enforcer.clone(),
            changes: enforcer.changes(),
            roster: roster.clone(),
            standing_changes: roster.standing_changes(),
            input,
            level,
        }
    }

    pub(crate) async fn decide(&mut self, request: &Request) -> Result<Permit, Error> {
        let Some(message) = request.as_send().map(|send| &send.message) else { return self.check().await };
        if message.task_id.is_none() {
            return self.decide_start(message).await;
        }
        // No handler reads a renewal, so it is judged by what it lets go on.
        if delegation::is_about_renewal(message) {
            return self.check().await;
        }
        // A handler may read a follow-up as data or as text, so one part must not hide the other.
        if is_both_data_and_text(message) {
            self.check_reading(message.text().into(), message).await?;
        }
        self.check_reading(message.value(), message).await
    }

    /// Decides a task's first message.
    pub(crate) async fn decide_start(&mut self, message: &Message) -> Result<Permit, Error> {
        let text =
            self.input.arguments().and_then(Value::as_str).map_or_else(|| message.text(), str::to_owned);
        self.input = self.input.clone().with_message(&text);
        self.check().await
    }

    pub(crate) fn witness(&self) -> &Witness {
        &self.witness
    }

    pub(crate) fn input(&self) -> &PolicyInput {
        &self.input
    }

    pub(crate) async fn check(&self) -> Result<Permit, Error> {
        self.judge(&self.input).await
    }

    /// Decides whether a list may show the call, which nobody has made.
    pub(crate) async fn check_for_listing(&self) -> Result<Permit, Error> {
        self.judge(&self.input.clone().for_listing()).await
    }

    /// For a listing, whose input is empty: whether the call is allowed, or might be with some other.
    pub(crate) async fn could_allow(&self) -> Result<bool, Error> {
        match self.check_for_listing().await {
            Ok(_) => Ok(true),
            Err(refusal) if is_denial(&refusal) => Ok(self.roster.objection(&self.input).is_none()
                && self.enforcer.might_allow_other_arguments(&self.input).await),
            Err(failure) => Err(failure),
        }
    }

    /// A suspension is not policy's to overrule, and holds in every mode.
    async fn judge(&self, input: &PolicyInput) -> Result<Permit, Error> {
        if let Some(reason) = self.roster.objection(input) {
            return Err(refused(self.witness.refuse(&self.enforcer, input, self.level, &reason).await));
        }
        self.witness.check(&self.enforcer, input, self.level).await.map_err(refused)
    }

    /// Brings the input up to date, and says whether the change concerns this call.
    fn take_new_standing(&mut self) -> bool {
        let (capabilities, trust) = self.roster.standing_of(self.input.caller());
        let is_changed = capabilities != self.input.capabilities() || trust != self.input.trust();
        if is_changed {
            self.input = self.input.clone().with_standing(capabilities, trust);
        }
        is_changed || self.roster.objection(&self.input).is_some()
    }

    /// Audits a refusal that is not policy's.
    pub(crate) async fn refuse(&self, reason: &str) -> Error {
        refused(Box::pin(self.witness.refuse(&self.enforcer, &self.input, self.level, reason)).await)
    }

    /// Gives up on the answer, or on the rest of its stream, once policy refuses. The task goes on.
    pub(crate) async fn keep(
        mut self,
        answer: impl Future<Output = Result<Response, Error>>,
    ) -> Result<Response, Error> {
        Ok(match self.unless_refused(answer).await?? {
            Response::Stream(events) => Response::Stream(self.keep_stream(events)),
            unary => unary,
        })
    }

    pub(crate) async fn check_reading(&self, reading: Value, message: &Message) -> Result<Permit, Error> {
        let text = reading.as_str().map_or_else(|| message.text(), str::to_owned);
        let input = self.input.clone().with_message(&text).with_arguments(Arc::new(reading));
        self.judge(&input).await
    }

    fn keep_stream(mut self, mut events: EventStream) -> EventStream {
        Box::pin(async_stream::try_stream! {
            while let Some(event) = self.unless_refused(events.next()).await? {
                yield event?;
            }
        })
    }

    pub(crate) async fn unless_refused<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        loop {
            let is_concerned = tokio::select! {
                biased;
                () = self.standing_changes.changed() => self.take_new_standing(),
                () = self.changes.changed() => true,
                done = &mut work => return Ok(done),
            };
            if is_concerned {
                // Boxed, so that idle streams do not each carry the room for a decision.
                Box::pin(self.check()).await.map_err(|refusal| refusal.with_metadata("revoked", "true"))?;
            }
        }
    }
}

pub(crate) fn is_both_data_and_text(message: &Message) -> bool {
    message.parts.iter().any(|part| part.text().is_some()) && message.data().is_some()
}

/// What a caller learns of a refusal. The refusal itself stays behind as the source.
pub(crate) fn refused(refusal: Refusal) -> Error {
    Error::denied(refusal.reason(), refusal.decision_id()).with_source(refusal)
}

/// Whether policy said no, as opposed to being unable to say.
pub(crate) fn is_denial(error: &Error) -> bool {
    let refusal = std::error::Error::source(error).and_then(|source| source.downcast_ref::<Refusal>());
    refusal.is_some_and(|refusal| matches!(refusal.kind(), RefusalKind::Denied | RefusalKind::Undefined))
}
