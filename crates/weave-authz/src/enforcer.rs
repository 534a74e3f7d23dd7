use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Instant};

use futures::FutureExt;

use crate::{
    AuditLevel, AuditLog, Authorizer, Changes, Mode, Outcome, Permit, PolicyInput, Refusal, RefusalKind,
    Verdict, audit::Record, permit::new_decision_id,
};

/// Asks an authorizer, applies the mode and audits the decision. Cheap to clone.
#[derive(Clone)]
pub struct Enforcer {
    authorizer: Arc<dyn Authorizer>,
    mode: Mode,
    audit: AuditLog,
}

impl Enforcer {
    /// An enforcer of `authorizer`'s verdicts.
    pub fn new(authorizer: Arc<dyn Authorizer>, mode: Mode, audit: AuditLog) -> Self {
        Self { authorizer, mode, audit }
    }

    /// Decides whether the operation may go ahead now. The audit record is written before this returns.
    pub async fn check(&self, input: &PolicyInput, level: AuditLevel) -> Result<Permit, Refusal> {
        let started = Instant::now();
        let input = input.stamped(self.mode);
        let verdict = match self.mode {
            Mode::Disabled => Verdict::allow().with_reason("policy is disabled"),
            Mode::Strict | Mode::Permissive => self
                .contained(async { self.authorizer.decide(&input).await })
                .await
                .unwrap_or_else(Verdict::failed),
        };
        let decision_id = new_decision_id();
        let outcome = verdict.outcome();
        if let (Outcome::Failed | Outcome::Unavailable, Some(detail)) = (outcome, verdict.detail()) {
            tracing::warn!(decision_id, ?outcome, detail, "policy gave no answer");
        }
        let kind = match outcome {
            Outcome::Allow => return self.grant(&input, level, started, Permit { decision_id, verdict }),
            Outcome::Unavailable if self.mode == Mode::Permissive => {
                let verdict =
                    verdict.with_reason("the policy service is unavailable and the mode is permissive");
                return self.grant(&input, level, started, Permit { decision_id, verdict });
            }
            Outcome::Denied => RefusalKind::Denied,
            Outcome::Undefined => RefusalKind::Undefined,
            Outcome::Failed => RefusalKind::Failed,
            Outcome::Unavailable => RefusalKind::Unavailable,
        };
        Err(self.reject(&input, level, started, Refusal { decision_id, kind, verdict: Box::new(verdict) }))
    }

    /// Audits a refusal that was made outside policy, such as by a peer pattern. It holds in every mode.
    pub async fn refuse(&self, input: &PolicyInput, level: AuditLevel, reason: &str) -> Refusal {
        let verdict = Box::new(Verdict::denied().with_reason(reason));
        let refusal = Refusal { decision_id: new_decision_id(), kind: RefusalKind::Denied, verdict };
        self.reject(&input.stamped(self.mode), level, Instant::now(), refusal)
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
                self.contained(async { self.authorizer.health().await }).await?
            }
        }
    }

    /// Where decisions are written.
    pub fn audit(&self) -> &AuditLog {
        &self.audit
    }

    /// What is done with verdicts.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Keeps an authorizer's panic or endless wait from becoming its caller's.
    async fn contained<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        let patience = self.authorizer.patience();
        match tokio::time::timeout(patience, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) => Err("the authorizer panicked".to_owned()),
            Err(_) => Err(format!("the authorizer gave no answer within {patience:?}")),
        }
    }

    fn grant(
        &self,
        input: &PolicyInput,
        level: AuditLevel,
        started: Instant,
        permit: Permit,
    ) -> Result<Permit, Refusal> {
        self.audit.write(Record::of_permit(input, level, started.elapsed(), &permit))?;
        Ok(permit)
    }

    fn reject(&self, input: &PolicyInput, level: AuditLevel, started: Instant, refusal: Refusal) -> Refusal {
        self.audit
            .write(Record::of_refusal(input, level, started.elapsed(), &refusal))
            .err()
            .unwrap_or(refusal)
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
