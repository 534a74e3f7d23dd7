//! What both guards do with a call: decide it, then decide it again at each change of policy while it is open.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{StreamExt, future::maybe_done};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use weave_a2a::{Error, ErrorKind, EventStream, Message, Request, Response};
use weave_authz::{AuditLevel, Changes, Enforcer, Permit, PolicyInput, Refusal};

use crate::{
    Roster,
    audit::quota,
    delegation::{self, Behalf},
    observe::Witness,
    possible_skills::PossibleSkills,
    standing::StandingChanges,
};

/// What a caller is told to wait after a refusal that decides nothing.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long a stream is held back while policy cannot decide. Its reader can then come back and lose nothing.
const STREAM_HOLD: Duration = Duration::from_secs(10);
/// How long a running task waits for a first decision.
const TASK_PATIENCE: Duration = Duration::from_secs(30);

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
    /// Policy must allow each of these too, as the action.
    possible: Option<PossibleSkills>,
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
            possible: None,
        }
    }

    /// For a call that leaves the choice of a skill to its receiver.
    pub(crate) fn covering(self, possible: Option<PossibleSkills>) -> Self {
        Self { possible, ..self }
    }

    pub(crate) async fn decide(&mut self, request: &Request) -> Result<Permit, Error> {
        let Some(message) = request.as_send().map(|send| &send.message) else {
            return if request.task_id().is_some() { self.recheck().await } else { self.check().await };
        };
        if message.task_id.is_none() {
            return self.decide_start(message).await;
        }
        // No handler reads a renewal, so it is judged by what it lets go on.
        if delegation::is_about_renewal(message) {
            return self.recheck().await;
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

    /// Decides an input that has passed before, such as a task's. An error in the policy is then not the caller's
    /// doing, so it is not final.
    pub(crate) async fn recheck(&self) -> Result<Permit, Error> {
        self.check().await.map_err(final_only_if_denied)
    }

    /// Decides whether a list may show the call, which nobody has made.
    pub(crate) async fn check_for_listing(&self) -> Result<Permit, Error> {
        self.judge(&self.input.clone().for_listing()).await.map_err(final_only_if_denied)
    }

    /// See [`Enforcer::would_allow`].
    pub(crate) async fn would_allow(&self, unknown: &[&str]) -> Option<bool> {
        if self.roster.unknown_standing(&self.input).is_some() {
            return None;
        }
        if self.roster.objection(&self.input).is_some() {
            return Some(false);
        }
        if let Some(possible) = &self.possible {
            for skill in &*possible.current().await.ok()? {
                if !self.enforcer.would_allow(&self.input.clone().with_action(skill), unknown).await? {
                    return Some(false);
                }
            }
        }
        self.enforcer.would_allow(&self.input, unknown).await
    }

    /// For a listing, whose input is empty: whether the call is allowed, or might be with some other.
    pub(crate) async fn could_allow(&self) -> Result<bool, Error> {
        match self.check_for_listing().await {
            Ok(_) => Ok(true),
            Err(refusal) if is_denial(&refusal) => Ok(self.roster.objection(&self.input).is_none()
                && self.enforcer.might_allow_other_arguments(&self.input).await),
            // The empty input may be what the policy fails on. The call itself will tell.
            Err(failure) if refusal_in(&failure).is_some_and(|refusal| !refusal.is_transient()) => Ok(true),
            Err(failure) => Err(failure),
        }
    }

    /// A suspension is not policy's to overrule, and holds in every mode.
    async fn judge(&self, input: &PolicyInput) -> Result<Permit, Error> {
        if let Some(reason) = self.roster.unknown_standing(input) {
            return Err(refused(self.witness.postpone(&self.enforcer, input, self.level, &reason).await));
        }
        if let Some(reason) = self.roster.objection(input) {
            return Err(refused(self.witness.refuse(&self.enforcer, input, self.level, &reason).await));
        }
        if let Some(possible) = &self.possible {
            Box::pin(self.judge_each(possible, input)).await?;
        }
        self.witness.check(&self.enforcer, input, self.level).await.map_err(refused)
    }

    async fn judge_each(&self, possible: &PossibleSkills, input: &PolicyInput) -> Result<(), Error> {
        for skill in &*possible.current().await? {
            let input = input.clone().with_action(skill);
            self.witness.check(&self.enforcer, &input, self.level).await.map_err(refused)?;
        }
        Ok(())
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

    /// Gives up on the answer, or on the rest of its stream, once policy denies. The task goes on.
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
            while let Some(event) = self.watch_over(events.next(), STREAM_HOLD).await? {
                yield event?;
            }
        })
    }

    /// Drops `work` once policy denies. While policy cannot decide, the work goes on and its result is held back.
    pub(crate) async fn unless_refused<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.watch_over(work, Duration::MAX).await
    }

    async fn watch_over<T>(&mut self, work: impl Future<Output = T>, hold: Duration) -> Result<T, Error> {
        let mut work = pin!(maybe_done(work));
        loop {
            let is_concerned = tokio::select! {
                biased;
                () = self.standing_changes.changed() => self.take_new_standing(),
                () = self.changes.changed() => true,
                () = &mut work => false,
            };
            if is_concerned {
                // Boxed, so that idle streams do not each carry the room for a decision.
                alongside(work.as_mut(), Box::pin(quota::exempt(self.decide_again(hold)))).await?;
            }
            if let Some(done) = work.as_mut().take_output() {
                return Ok(done);
            }
        }
    }

    /// Asks until policy decides, or has failed to for as long as `hold`.
    async fn decide_again(&mut self, hold: Duration) -> Result<(), Error> {
        let (began, mut pauses) = (Instant::now(), pauses());
        loop {
            match self.recheck().await {
                Ok(_) => return Ok(()),
                Err(refusal) if is_denial(&refusal) => return Err(refusal.with_metadata("revoked", "true")),
                Err(failure) if began.elapsed() >= hold => return Err(failure),
                Err(_) => {}
            }
            tokio::select! {
                () = self.standing_changes.changed() => drop(self.take_new_standing()),
                () = self.changes.changed() => {}
                () = sleep(pauses.next().unwrap_or(RETRY_AFTER)) => {}
            }
        }
    }
}

/// Awaits `main`, and meanwhile lets `work` make progress.
async fn alongside<T>(
    work: Pin<&mut impl Future<Output = ()>>,
    mut main: impl Future<Output = T> + Unpin,
) -> T {
    tokio::select! {
        biased;
        done = &mut main => done,
        () = work => main.await,
    }
}

/// Repeats `decision` for a while if it cannot be had. A task has nobody to try again for it.
pub(crate) async fn patiently<T, F>(decision: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let (began, mut pauses) = (Instant::now(), pauses());
    loop {
        match decision().await {
            Err(error) if is_undecided(&error) && began.elapsed() < TASK_PATIENCE => {}
            outcome => return outcome,
        }
        sleep(pauses.next().unwrap_or(RETRY_AFTER)).await;
    }
}

fn pauses() -> ExponentialBackoff {
    let pauses = ExponentialBuilder::new().with_min_delay(RETRY_AFTER / 4).with_max_delay(RETRY_AFTER);
    pauses.with_jitter().without_max_times().build()
}

pub(crate) fn is_both_data_and_text(message: &Message) -> bool {
    message.parts.iter().any(|part| part.text().is_some()) && message.data().is_some()
}

/// What a caller learns of a refusal. The refusal itself stays behind as the source.
///
/// An input that the policy meets an error on is refused for good, since the same would happen again.
pub(crate) fn refused(refusal: Refusal) -> Error {
    if let Some(error) = quota::exceeded(&refusal) {
        return error;
    }
    if refusal.is_transient() {
        return undecided(refusal);
    }
    Error::denied(refusal.reason(), refusal.decision_id()).with_source(refusal)
}

fn undecided(refusal: Refusal) -> Error {
    let kind = if refusal.is_busy() { ErrorKind::RateLimited } else { ErrorKind::Unavailable };
    Error::new(kind, refusal.reason())
        .with_decision_id(refusal.decision_id())
        .with_retry_after(RETRY_AFTER)
        .with_source(refusal)
}

fn final_only_if_denied(error: Error) -> Error {
    match refusal_in(&error) {
        Some(refusal) if error.kind() == ErrorKind::PermissionDenied && !refusal.is_denial() => {
            undecided(refusal.clone())
        }
        _ => error,
    }
}

/// Whether our own policy said no, as opposed to being unable to say.
pub(crate) fn is_denial(error: &Error) -> bool {
    refusal_in(error).is_some_and(Refusal::is_denial)
}

/// Whether a guard, at either end, could not decide and asks for another try.
pub(crate) fn is_undecided(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::RateLimited) && error.decision_id().is_some()
}

fn refusal_in(error: &Error) -> Option<&Refusal> {
    std::error::Error::source(error)?.downcast_ref()
}
