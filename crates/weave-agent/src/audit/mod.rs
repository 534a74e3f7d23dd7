//! What the runtime tells the audit log beside decisions, and the signatures on it.

mod changes;
mod handshakes;
pub(crate) mod quota;
mod run;
mod signing;

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use weave_authz::{AuditCause, AuditLevel, Enforcer};
use weave_transport::Listener;

pub use self::signing::ExpectedSigner;
use self::{changes::Watch, handshakes::Handshakes};
pub(crate) use self::{run::RunRecord, signing::SvidSigner};
use crate::Outbound;

/// Records the life of an agent or a proxy. One that is dropped leaves no `SHUTDOWN`, as after a crash.
pub(crate) struct Chronicle {
    scribe: Scribe,
    handshakes: Arc<Handshakes>,
    began: Instant,
    watching: Mutex<Option<AbortOnDropHandle<()>>>,
}

/// Writes the events that no call caused.
#[derive(Clone)]
struct Scribe(Enforcer);

impl Chronicle {
    /// Writes `STARTUP`, with `more` among its details.
    pub(crate) fn begin(outbound: &Outbound, mut more: Value) -> Self {
        let scribe = Scribe(outbound.enforcer().clone());
        let watch = Watch::new(scribe.clone(), outbound);
        more["weave_version"] = env!("CARGO_PKG_VERSION").into();
        more["pid"] = std::process::id().into();
        more["mode"] = json!(scribe.0.mode());
        watch.describe(&mut more);
        scribe.note("STARTUP", AuditLevel::Info, &more);

        let handshakes = Arc::new(Handshakes::new(scribe.clone()));
        outbound.transport().report_handshakes(handshakes.clone());
        let summaries = handshakes.clone();
        let watching = tokio::spawn(async move {
            tokio::join!(watch.run(), summaries.summarise_at_intervals());
        });
        let watching = Mutex::new(Some(AbortOnDropHandle::new(watching)));
        Self { scribe, handshakes, began: Instant::now(), watching }
    }

    pub(crate) fn watch(&self, listener: Listener) -> Listener {
        listener.report_handshakes(self.handshakes.clone())
    }

    /// Writes `SHUTDOWN`, then signs and syncs the log, once.
    pub(crate) async fn end(&self) {
        if self.watching.lock().take().is_none() {
            return;
        }
        self.handshakes.summarise();
        let uptime = self.began.elapsed().as_secs_f64();
        self.scribe.note("SHUTDOWN", AuditLevel::Info, &json!({"uptime": uptime}));
        let log = self.scribe.0.audit().clone();
        if let Ok(Err(problem)) = tokio::task::spawn_blocking(move || log.checkpoint()).await {
            tracing::error!(problem, "the end of the audit log is unwritten");
        }
    }
}

impl Scribe {
    fn note(&self, event_type: &str, level: AuditLevel, details: &Value) {
        self.0.audit().note(event_type, level, &AuditCause::runtime(self.0.policy_revision()), details);
    }
}

/// A certificate's SHA-256, as `openssl x509 -fingerprint -sha256` gives it but for case and colons.
fn fingerprint(certificate: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, certificate))
}
