//! What both guards do with a call: decide it, then decide it again at each change of policy while it is open.

mod policy;
mod possible_skills;
pub mod quota;
mod refusal;
mod report;

use std::{
    borrow::Cow,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{FutureExt, StreamExt, future::maybe_done, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use weave_a2a::{Error, EventStream, Message, Request, Response, TaskId};
use weave_authz::{Arguments, AuditLevel, Changes, Demand, Permit, PolicyInput};

use self::refusal::{RETRY_AFTER, final_only_if_denied, refusal_in};
pub use self::{
    policy::Policy,
    possible_skills::PossibleSkills,
    refusal::{is_denial, is_undecided, refused},
};
use crate::{
    chain::{self, Behalf},
    observe::TraceScope,
    peers::StandingChanges,
};

/// How long a stream is held back while policy cannot decide. Its reader can then come back and lose nothing.
const STREAM_HOLD: Duration = Duration::from_secs(10);
/// How long a running task waits for a first decision.
const TASK_PATIENCE: Duration = Duration::from_secs(30);

/// The decision on one call, in or out. While the call is open, it is made again at each change of policy or standing.
pub struct LiveDecision {
    policy: Arc<Policy>,
    /// Taken before the first decision, so that no change falls in between.
    changes: Changes,
    standing_changes: StandingChanges,
    input: PolicyInput,
    level: AuditLevel,
    /// Policy must allow each of these too, as the action.
    possible: Option<PossibleSkills>,
    /// Kept, since a stream is decided again long after its request's scope was left.
    scope: Option<Arc<TraceScope>>,
    is_action_known: bool,
    /// What its decisions have demanded so far. With `None`, a demand refuses the call.
    demands: Option<Mutex<Vec<Demand>>>,
}

/// What a call is about, as policy sees it.
#[derive(Clone)]
pub struct Subject {
    /// The capability.
    pub action: Arc<str>,
    /// Its input. For an operation on a task, that is the input that the task began with.
    pub arguments: Arguments,
    /// For whom the caller acts.
    pub behalf: Behalf,
}

impl Subject {
    /// The subject of a caller that acts for itself.
    pub fn new(action: impl Into<Arc<str>>, arguments: impl Into<Arguments>) -> Self {
        Self { action: action.into(), arguments: arguments.into(), behalf: Behalf::default() }
    }
}

impl LiveDecision {
    /// The decision on `input` about `subject`, within the span `scope`. Nothing is decided yet.
    pub fn new(
        policy: &Arc<Policy>,
        mut input: PolicyInput,
        subject: Option<&Subject>,
        scope: Option<Arc<TraceScope>>,
    ) -> Self {
        if let Some(scope) = &scope {
            input = input.with_trace(scope.trace.trace_id().to_bytes(), scope.trace.span_id().to_bytes());
            if let Some(task) = scope.task.get() {
                input = input.with_task(task.as_str());
            }
        }
        if let Some(Subject { action, arguments, behalf }) = subject {
            input = (input.with_action(&**action).with_arguments(arguments.clone()))
                .with_chain(behalf.chain.clone(), behalf.attested_by.clone())
                .with_user(behalf.user.clone());
        }
        Self {
            changes: policy.enforcer().changes(),
            standing_changes: policy.roster().standing_changes(),
            policy: policy.clone(),
            input,
            level: AuditLevel::default(),
            possible: None,
            scope,
            is_action_known: true,
            demands: None,
        }
    }

    /// Shows policy this person, if there is one, in place of the subject's.
    #[must_use]
    pub fn for_user(self, user: Option<&weave_id::User>) -> Self {
        match user {
            Some(user) => Self { input: self.input.with_user(Some(user.clone())), ..self },
            None => self,
        }
    }

    /// Sets the level of its audit records.
    #[must_use]
    pub fn at_level(self, level: AuditLevel) -> Self {
        Self { level, ..self }
    }

    /// Names the task in its audit records, where the scope names none, as for one entry of a list.
    #[must_use]
    pub fn about(self, task: &TaskId) -> Self {
        Self { input: self.input.with_task(task.as_str()), ..self }
    }

    /// Says whether the action is known to exist. One that a caller or a model may have made up names no metric.
    #[must_use]
    pub fn with_known_action(self, is_action_known: bool) -> Self {
        Self { is_action_known, ..self }
    }

    /// For a call that leaves the choice of a skill to its receiver.
    #[must_use]
    pub fn covering(self, possible: Option<PossibleSkills>) -> Self {
        Self { possible, ..self }
    }

    /// For whoever holds the work back until the [demands](Self::take_demands) for approval are met, or starts none.
    /// Any other call that policy demands approval for is refused.
    #[must_use]
    pub fn able_to_wait(self, is_able: bool) -> Self {
        Self { demands: is_able.then(Mutex::default), ..self }
    }

    /// The approvals that all its decisions so far have demanded.
    pub fn take_demands(&mut self) -> Vec<Demand> {
        self.demands.as_mut().map(|demands| std::mem::take(demands.get_mut())).unwrap_or_default()
    }

    /// Decides `request`, with what its message says.
    pub async fn decide(&mut self, request: &Request) -> Result<Permit, Error> {
        let Some(message) = request.as_send().map(|send| &send.message) else {
            return if request.task_id().is_some() { self.recheck().await } else { self.check().await };
        };
        if message.task_id.is_none() {
            return self.decide_start(message).await;
        }
        // No handler reads a renewal, so it is judged by what it lets go on.
        if chain::is_about_renewal(message) {
            return self.recheck().await.inspect(|_| drop(self.take_demands()));
        }
        self.decide_follow_up(message).await
    }

    /// Decides a later message of a task.
    pub async fn decide_follow_up(&self, message: &Message) -> Result<Permit, Error> {
        // A handler may read a follow-up as data or as text, so one part must not hide the other.
        if is_both_data_and_text(message) {
            self.check_reading(Value::from(message.text()), message).await?;
        }
        self.check_reading(arguments_of(message), message).await
    }

    /// Decides a task's first message.
    pub async fn decide_start(&mut self, message: &Message) -> Result<Permit, Error> {
        let arguments = self.input.unparsed_arguments().cloned();
        let text =
            arguments.as_ref().and_then(Arguments::as_str).map_or_else(|| message.text().into(), Cow::from);
        self.input.set_message(&text);
        self.check().await
    }

    /// What policy is shown.
    pub fn input(&self) -> &PolicyInput {
        &self.input
    }

    /// Decides the input as it is.
    pub async fn check(&self) -> Result<Permit, Error> {
        self.judge(&self.input).await
    }

    /// Decides an input that has passed before, such as a task's. An error in the policy is then not the caller's
    /// doing, so it is not final.
    pub async fn recheck(&self) -> Result<Permit, Error> {
        self.check().await.map_err(final_only_if_denied)
    }

    /// Decides whether a list may show the call, which nobody has made.
    pub async fn check_for_listing(&self) -> Result<Permit, Error> {
        self.judge(&self.input.clone().for_listing()).await.map_err(final_only_if_denied)
    }

    /// See [`Enforcer::would_allow`](weave_authz::Enforcer::would_allow).
    pub async fn would_allow(&self, unknown: &[&str]) -> Option<bool> {
        if self.policy.roster().unknown_standing(&self.input).is_some() {
            return None;
        }
        if self.policy.roster().objection(&self.input).is_some() {
            return Some(false);
        }
        if let Some(possible) = &self.possible {
            for skill in &*possible.current().await.ok()? {
                if !self
                    .policy
                    .enforcer()
                    .would_allow(&self.input.clone().with_action(skill), unknown)
                    .await?
                {
                    return Some(false);
                }
            }
        }
        self.policy.enforcer().would_allow(&self.input, unknown).await
    }

    /// For a listing, whose input is empty: whether the call is allowed, or might be with some other.
    pub async fn could_allow(&self) -> Result<bool, Error> {
        match self.check_for_listing().await {
            Ok(_) => Ok(true),
            Err(refusal) if is_denial(&refusal) => Ok(self.policy.roster().objection(&self.input).is_none()
                && self.policy.enforcer().might_allow_other_arguments(&self.input).await),
            // The empty input may be what the policy fails on. The call itself will tell.
            Err(failure) if refusal_in(&failure).is_some_and(|refusal| !refusal.is_transient()) => Ok(true),
            Err(failure) => Err(failure),
        }
    }

    /// A suspension is not policy's to overrule, and holds in every mode.
    async fn judge(&self, input: &PolicyInput) -> Result<Permit, Error> {
        if let Some(reason) = self.policy.roster().unknown_standing(input) {
            return Err(Box::pin(self.postpone(input, &reason)).await);
        }
        if let Some(reason) = self.policy.roster().objection(input) {
            return Err(Box::pin(self.refuse_input(input, &reason)).await);
        }
        if let Some(possible) = &self.possible {
            Box::pin(self.judge_each(possible, input)).await?;
        }
        self.check_with(self.policy.enforcer(), input).await
    }

    async fn judge_each(&self, possible: &PossibleSkills, input: &PolicyInput) -> Result<(), Error> {
        for skill in &*possible.current().await? {
            let input = input.clone().with_action(skill);
            self.check_with(self.policy.enforcer(), &input).await?;
        }
        Ok(())
    }

    /// Brings the input up to date, and says whether the change concerns this call.
    fn take_new_standing(&mut self) -> bool {
        let (capabilities, trust) = self.policy.roster().standing_of(self.input.caller());
        let is_changed = capabilities != self.input.capabilities() || trust != self.input.trust();
        if is_changed {
            self.input = self.input.clone().with_standing(capabilities, trust);
        }
        is_changed || self.policy.roster().objection(&self.input).is_some()
    }

    /// Gives up on the answer, or on the rest of its stream, once policy denies. The task goes on.
    pub async fn keep(
        mut self,
        answer: impl Future<Output = Result<Response, Error>> + Unpin,
    ) -> Result<Response, Error> {
        Ok(match self.watch_over(answer, Duration::MAX).await?? {
            Response::Stream(events) => Response::Stream(self.keep_stream(events)),
            unary => unary,
        })
    }

    /// Decides the call with `reading` as its arguments, which is one way to read `message`.
    pub async fn check_reading(
        &self,
        reading: impl Into<Arguments>,
        message: &Message,
    ) -> Result<Permit, Error> {
        let reading = reading.into();
        let text = reading.as_str().map_or_else(|| message.text(), str::to_owned);
        let input = self.input.clone().with_message(&text).with_arguments(reading);
        self.judge(&input).await
    }

    /// An event is large, so it is boxed while it may be held back. An idle stream then keeps no room for one.
    fn keep_stream(self, events: EventStream) -> EventStream {
        let next = |(mut decision, mut events): (Box<Self>, EventStream)| async move {
            let event =
                decision.watch_over(events.next().map(|next| next.map(Box::new)), STREAM_HOLD).await?;
            Ok(event.map(|event| *event).transpose()?.map(|event| (event, (decision, events))))
        };
        stream::try_unfold((Box::new(self), events), next).fuse().boxed()
    }

    /// Drops `work` once policy denies. While policy cannot decide, the work goes on and its result is held back.
    pub async fn unless_refused<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.watch_over(pin!(work), Duration::MAX).await
    }

    /// `work` is pinned elsewhere, or this future would hold a second copy of it.
    async fn watch_over<T>(
        &mut self,
        work: impl Future<Output = T> + Unpin,
        hold: Duration,
    ) -> Result<T, Error> {
        let mut work = pin!(maybe_done(work));
        loop {
            let is_concerned = tokio::select! {
                biased;
                () = self.standing_changes.changed() => self.take_new_standing(),
                () = self.changes.changed() => true,
                // The work may have held the thread for long.
                () = &mut work => self.has_changed(),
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

    fn has_changed(&mut self) -> bool {
        let has_new_standing =
            self.standing_changes.changed().now_or_never().is_some() && self.take_new_standing();
        self.changes.changed().now_or_never().is_some() || has_new_standing
    }

    /// Asks until policy decides, or has failed to for as long as `hold`.
    async fn decide_again(&mut self, hold: Duration) -> Result<(), Error> {
        let (began, mut pauses) = (Instant::now(), pauses());
        loop {
            match self.recheck().await {
                Ok(_) => {
                    // The work has started, so a demand comes too late.
                    self.take_demands();
                    return Ok(());
                }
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
pub async fn patiently<T, F>(decision: impl Fn() -> F) -> Result<T, Error>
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

/// Whether a handler could read `message` in two ways.
pub fn is_both_data_and_text(message: &Message) -> bool {
    message.parts.iter().any(|part| part.text().is_some()) && message.unparsed_data().is_some()
}

/// The [value](Message::value) of `message`, with no tree made of its data.
pub fn arguments_of(message: &Message) -> Arguments {
    match message.unparsed_data().filter(|data| data.is_within_depth_limit()) {
        Some(data) => Arguments::from_json(data.with_integers_restored().json().clone()),
        None => message.value().into(),
    }
}
