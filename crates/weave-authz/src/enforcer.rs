use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    AuditCause, AuditLevel, AuditLog, Authorizer, Changes, Mode, Outcome, Permit, PolicyInput, Refusal,
    RefusalKind, Verdict,
    audit::{Entered, Record},
    authorizer::{contained, verdict_in},
    permit::new_decision_id,
    shadow::{Decided, Shadow},
};

/// Asks an authorizer, applies the mode and audits the decision. Cheap to clone.
#[derive(Clone)]
pub struct Enforcer {
    authorizer: Arc<dyn Authorizer>,
    mode: Mode,
    audit: AuditLog,
    shadow: Option<Shadow>,
    is_built_in: bool,
}

impl Enforcer {
    /// An enforcer of `authorizer`'s verdicts.
    pub fn new(authorizer: Arc<dyn Authorizer>, mode: Mode, audit: AuditLog) -> Self {
        Self { authorizer, mode, audit, shadow: None, is_built_in: false }
    }

    /// For a rule of Weave's own, which shares the audit log of an agent's policy and must not be taken for it.
    #[must_use]
    pub fn built_in(self) -> Self {
        Self { is_built_in: true, ..self }
    }

    /// Also puts each question to `policy`, afterwards and on a thread of its own, and audits its answer as a
    /// `SHADOW_CHECK`. It changes no decision and delays none: when it falls behind, questions are skipped.
    #[must_use]
    pub fn with_shadow(self, policy: Arc<dyn Authorizer>) -> Self {
        let shadow = Shadow::start(policy, self.audit.clone())
            .inspect_err(|error| tracing::warn!(%error, "the shadow policy cannot run"));
        Self { shadow: shadow.ok(), ..self }
    }

    /// Decides whether the operation may go ahead now. The audit record is written before this returns,
    /// unless the decision is routine or past its caller's quota, and so is counted in a summary.
    ///
    /// Where policy demands approval, the operation is refused.
    pub fn check(
        &self,
        input: &PolicyInput,
        level: AuditLevel,
    ) -> impl Future<Output = Result<Permit, Refusal>> {
        self.check_with_demands(input, level, false)
    }

    /// Like [`check`](Self::check). Whoever says that it `can_wait` gets a permit with [demands](Permit::demands), and
    /// must hold the work back until they are met.
    pub async fn check_with_demands(
        &self,
        input: &PolicyInput,
        level: AuditLevel,
        can_wait: bool,
    ) -> Result<Permit, Refusal> {
        let started = Instant::now();
        let input = input.stamped(self.mode);
        let verdict = verdict_in(self.mode, &*self.authorizer, &input).await;
        let verdict = if can_wait { verdict } else { verdict.refusing_demands() };
        let decision_id = new_decision_id();
        let cause = AuditCause::of(&input, &decision_id, &verdict);
        let decision = settle(verdict, self.mode, decision_id, cause.clone());
        let record = match &decision {
            Ok(permit) => Record::of_permit(&input, level, started.elapsed(), permit),
            Err(refusal) => Record::of_refusal(&input, level, started.elapsed(), refusal),
        };
        let record = if self.is_built_in { record.by_guard() } else { record };
        match self.audit.enter(&input, record, decision.as_ref().err()).await? {
            Entered::Recorded => {}
            Entered::Counted => return decision,
            Entered::OverQuota(refusal) => return Err(refusal),
        }
        let verdict = decision.as_ref().map_or_else(|refusal| &*refusal.verdict, |permit| &permit.verdict);
        let outcome = verdict.outcome();
        if let (Outcome::Failed | Outcome::Unavailable, Some(detail)) = (outcome, verdict.detail()) {
            tracing::warn!(decision_id = record.decision_id(), ?outcome, detail, "policy gave no answer");
        }
        if let Some(shadow) = &self.shadow {
            let decision_id = record.decision_id().to_owned();
            let demands = verdict.demands().to_vec();
            let allowed = decision.is_ok() || !demands.is_empty();
            shadow.offer(Decided { input, level, decision_id, cause, allowed, demands });
        }
        decision
    }

    /// Audits a refusal that was made outside policy, such as by a peer pattern. It holds in every mode.
    pub async fn refuse(&self, input: &PolicyInput, level: AuditLevel, reason: &str) -> Refusal {
        self.refuse_as(RefusalKind::Denied, Verdict::denied().with_fixed_reason(reason), input, level).await
    }

    /// Like [`refuse`](Self::refuse), for a guard that cannot decide yet. The call may be tried again.
    pub async fn postpone(&self, input: &PolicyInput, level: AuditLevel, reason: &str) -> Refusal {
        self.refuse_as(
            RefusalKind::Unavailable,
            Verdict::unavailable(reason).with_fixed_reason(reason),
            input,
            level,
        )
        .await
    }

    async fn refuse_as(
        &self,
        kind: RefusalKind,
        verdict: Verdict,
        input: &PolicyInput,
        level: AuditLevel,
    ) -> Refusal {
        let refusal = Refusal::new(new_decision_id(), kind, Box::new(verdict));
        let input = input.stamped(self.mode);
        let record = Record::of_refusal(&input, level, Duration::ZERO, &refusal).by_guard();
        match self.audit.enter(&input, record, Some(&refusal)).await {
            Ok(Entered::Recorded | Entered::Counted) => refusal,
            Ok(Entered::OverQuota(other)) | Err(other) => other,
        }
    }

    /// Whether `input`, which was refused, might be allowed with other `arguments`. It is no decision, and is not audited.
    pub async fn might_allow_other_arguments(&self, input: &PolicyInput) -> bool {
        let input = input.stamped(self.mode);
        contained(&*self.authorizer, self.authorizer.might_allow_other_arguments(&input))
            .await
            .unwrap_or(false)
    }

    /// Whether policy would allow `input` whatever the parts `unknown` hold, such as `input.arguments`; `None` if
    /// that cannot be told. It is for counting: it lets nothing pass, and is not audited.
    pub async fn would_allow(&self, input: &PolicyInput, unknown: &[&str]) -> Option<bool> {
        let (input, authorizer) = (input.stamped(self.mode), &*self.authorizer);
        let verdict = if unknown.is_empty() || self.mode == Mode::Disabled {
            verdict_in(self.mode, authorizer, &input).await
        } else {
            contained(authorizer, async { authorizer.decide_without(&input, unknown).await })
                .await
                .ok()?
                .ok()?
        };
        verdict.obstacle().is_none().then(|| verdict.outcome() == Outcome::Allow)
    }

    /// When open streams should [`check`](Self::check) again.
    pub fn changes(&self) -> Changes {
        match self.mode {
            Mode::Disabled => Changes::never(),
            Mode::Strict | Mode::Permissive => self.authorizer.changes(),
        }
    }

    /// The authorizer's health. The audit log reports its own.
    pub async fn health(&self) -> Result<(), String> {
        match self.mode {
            Mode::Disabled => Ok(()),
            Mode::Strict | Mode::Permissive => {
                contained(&*self.authorizer, async { self.authorizer.health().await }).await?
            }
        }
    }

    /// The version of the policy in force, if it has one.
    pub fn policy_revision(&self) -> Option<String> {
        self.authorizer.current_revision()
    }

    /// Where decisions are written.
    pub fn audit(&self) -> &AuditLog {
        &self.audit
    }

    /// What is done with verdicts.
    pub fn mode(&self) -> Mode {
        self.mode
    }
}

impl fmt::Debug for Enforcer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Enforcer")
            .field("mode", &self.mode)
            .field("audit", &self.audit)
            .finish_non_exhaustive()
    }
}

/// Applies the mode. The permit must not leave the crate before it is audited.
pub(crate) fn settle(
    verdict: Verdict,
    mode: Mode,
    decision_id: String,
    cause: AuditCause,
) -> Result<Permit, Refusal> {
    let kind = match verdict.outcome() {
        Outcome::Allow => return Ok(Permit { decision_id, verdict, cause }),
        Outcome::Unavailable if mode == Mode::Permissive => {
            let verdict =
                verdict.with_fixed_reason("the policy service is unavailable and the mode is permissive");
            return Ok(Permit { decision_id, verdict, cause });
        }
        Outcome::Denied => RefusalKind::Denied,
        Outcome::Undefined => RefusalKind::Undefined,
        Outcome::Failed => RefusalKind::Failed,
        Outcome::Unavailable => RefusalKind::Unavailable,
    };
    Err(Refusal::new(decision_id, kind, Box::new(verdict)))
}
