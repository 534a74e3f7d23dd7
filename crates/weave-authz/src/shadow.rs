//! A second policy that hears every question and decides nothing.
//!
//! It has a thread and a runtime of its own, so that not even an authorizer that blocks can hold up a call.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Instant,
};

use serde::Serialize;
use serde_json::json;
use tokio::{runtime, sync::mpsc};

use crate::{
    AuditCause, AuditLevel, AuditLog, Authorizer, Demand, Mode, Outcome, PolicyInput, authorizer::verdict_in,
};

/// Each waiting question keeps its arguments alive.
const MAX_WAITING: usize = 128;

/// The thread ends when the last clone is dropped and it has caught up.
#[derive(Clone)]
pub(crate) struct Shadow {
    queue: mpsc::Sender<Decided>,
    skipped: Arc<AtomicU64>,
}

/// A real decision that has been audited.
pub(crate) struct Decided {
    pub(crate) input: PolicyInput,
    pub(crate) level: AuditLevel,
    pub(crate) decision_id: String,
    pub(crate) cause: AuditCause,
    /// Whether policy let it pass, at once or after `demands`.
    pub(crate) allowed: bool,
    pub(crate) demands: Vec<Demand>,
}

#[derive(Serialize)]
struct Details<'a> {
    caller_id: &'a str,
    callee_id: &'a str,
    action: &'a str,
    decision: &'static str,
    outcome: Outcome,
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    demands: Vec<Demand>,
    differs: bool,
    policy_revision: Option<&'a str>,
    skipped: u64,
    duration: f64,
}

impl Shadow {
    pub(crate) fn start(policy: Arc<dyn Authorizer>, audit: AuditLog) -> io::Result<Self> {
        let (queue, waiting) = mpsc::channel(MAX_WAITING);
        let skipped = Arc::<AtomicU64>::default();
        let shadow = Self { queue, skipped: Arc::clone(&skipped) };
        thread::Builder::new().name("weave-shadow-policy".to_owned()).spawn(move || {
            match runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(follow(&*policy, &audit, waiting, &skipped)),
                Err(error) => tracing::warn!(%error, "the shadow policy cannot run"),
            }
        })?;
        Ok(shadow)
    }

    /// Never waits: a decision for which there is no room is only counted.
    pub(crate) fn offer(&self, decided: Decided) {
        if self.queue.try_send(decided).is_err() {
            self.skipped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

async fn follow(
    policy: &dyn Authorizer,
    audit: &AuditLog,
    mut waiting: mpsc::Receiver<Decided>,
    skipped: &AtomicU64,
) {
    let mut last_problem = None;
    while let Some(Decided { input, level, decision_id, cause, allowed, demands }) = waiting.recv().await {
        let started = Instant::now();
        let verdict = verdict_in(Mode::Strict, policy, &input).await;
        let outcome = verdict.outcome();
        if matches!(outcome, Outcome::Failed | Outcome::Unavailable)
            && verdict.detail() != last_problem.as_deref()
        {
            tracing::warn!(decision_id, detail = verdict.detail(), "the shadow policy gave no answer");
            last_problem = verdict.detail().map(str::to_owned);
        }
        let would_allow = outcome == Outcome::Allow;
        let quoting = verdict.reason().filter(|_| verdict.may_quote_payload() && input.has_payload());
        let payload = quoting.map(|reason| json!({"reason": reason}));
        let details = Details {
            caller_id: input.caller().as_str(),
            callee_id: input.callee().as_str(),
            action: input.action(),
            decision: if would_allow { "allow" } else { "deny" },
            outcome,
            reason: verdict.reason().filter(|_| payload.is_none()),
            demands: verdict.demands().iter().map(Demand::untitled).collect(),
            differs: would_allow != allowed || !Demand::all_ask_same(verdict.demands(), &demands),
            policy_revision: verdict.revision(),
            skipped: skipped.swap(0, Ordering::Relaxed),
            duration: started.elapsed().as_secs_f64(),
        };
        if audit.write_event("SHADOW_CHECK", level, &cause, &details, payload.as_ref()).await.is_err() {
            skipped.fetch_add(details.skipped + 1, Ordering::Relaxed);
        }
    }
}
