use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use weave::authz::{Authorizer, Changes, Finding, Outcome, PolicyInput, Rules, Verdict, async_trait};

use super::history::History;

/// An authorizer that asks another and keeps its latest 10,000 decisions. Clones share one state.
#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

/// One decision: what policy was asked, and what it said.
#[derive(Debug, Clone)]
pub struct Recorded {
    input: PolicyInput,
    verdict: Verdict,
}

struct Shared {
    /// Empty only until the agent that it was made for has loaded its policy.
    inner: OnceLock<Arc<dyn Authorizer>>,
    decisions: History<Recorded>,
    forced: Mutex<Option<Verdict>>,
    announcements: watch::Sender<()>,
    /// Passes on the inner authorizer's changes, from when the first call watches for them.
    forwarding: OnceLock<AbortOnDropHandle<()>>,
}

impl Recorder {
    /// Records what `inner` decides.
    pub fn new(inner: Arc<dyn Authorizer>) -> Self {
        Self::unattached().attach(inner)
    }

    /// The decisions so far, oldest first.
    pub fn decisions(&self) -> Vec<Recorded> {
        self.0.decisions.all()
    }

    /// The decisions so far, which are then forgotten.
    pub fn take(&self) -> Vec<Recorded> {
        self.0.decisions.take()
    }

    /// Gives `verdict` from now on, without asking. Open calls are decided again.
    pub fn force(&self, verdict: Verdict) {
        self.set(Some(verdict));
    }

    /// Undoes [`force`](Self::force).
    pub fn restore(&self) {
        self.set(None);
    }

    pub(super) fn unattached() -> Self {
        Self(Arc::new(Shared {
            inner: OnceLock::new(),
            decisions: History::new(),
            forced: Mutex::default(),
            announcements: watch::Sender::new(()),
            forwarding: OnceLock::new(),
        }))
    }

    pub(super) fn attach(self, inner: Arc<dyn Authorizer>) -> Self {
        self.0.inner.get_or_init(|| inner);
        self
    }

    /// Without a policy, nothing is allowed.
    fn inner(&self) -> &Arc<dyn Authorizer> {
        self.0.inner.get_or_init(|| Arc::new(Rules::new(Vec::new())))
    }

    fn set(&self, verdict: Option<Verdict>) {
        *self.0.forced.lock() = verdict;
        self.0.announcements.send_replace(());
    }
}

#[async_trait]
impl Authorizer for Recorder {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        let forced = self.0.forced.lock().clone();
        let verdict = match forced {
            Some(verdict) => verdict,
            None => self.inner().decide(input).await,
        };
        self.0.decisions.push(Recorded { input: input.clone(), verdict: verdict.clone() });
        verdict
    }

    fn changes(&self) -> Changes {
        self.0.forwarding.get_or_init(|| {
            let (mut changes, announcements) = (self.inner().changes(), self.0.announcements.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    changes.changed().await;
                    announcements.send_replace(());
                }
            }))
        });
        Changes::announced(self.0.announcements.subscribe())
    }

    async fn health(&self) -> Result<(), String> {
        self.inner().health().await
    }

    fn patience(&self) -> Duration {
        self.inner().patience()
    }

    fn current_revision(&self) -> Option<String> {
        self.inner().current_revision()
    }

    async fn decide_document(&self, input: &Value) -> Verdict {
        self.inner().decide_document(input).await
    }

    async fn decide_without(&self, input: &PolicyInput, unknown: &[&str]) -> Result<Verdict, Vec<String>> {
        self.inner().decide_without(input, unknown).await
    }

    async fn might_allow_other_arguments(&self, input: &PolicyInput) -> bool {
        let is_forced = self.0.forced.lock().is_some();
        !is_forced && self.inner().might_allow_other_arguments(input).await
    }

    async fn findings(&self, input: &Value, unknown: &[&str]) -> Vec<Finding> {
        self.inner().findings(input, unknown).await
    }
}

impl Recorded {
    /// What policy was asked. It serializes to the document that Rego reads.
    pub fn input(&self) -> &PolicyInput {
        &self.input
    }

    /// What it said.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// Whether it said yes.
    pub fn is_allowed(&self) -> bool {
        self.verdict.outcome() == Outcome::Allow
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("decisions", &self.decisions()).finish_non_exhaustive()
    }
}
