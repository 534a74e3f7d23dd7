//! What the runtime tells the audit log beside decisions.

mod changes;
mod handshakes;

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use weave_authz::{AuditCause, AuditLevel, Enforcer};
use weave_transport::{Listener, Transport};

use self::{changes::ChangeAudit, handshakes::Handshakes};
use crate::Policy;

/// Records the life of an agent or a proxy. One that is dropped leaves no `SHUTDOWN`, as after a crash.
pub struct LifecycleAudit {
    events: EventWriter,
    handshakes: Arc<Handshakes>,
    began: Instant,
    watching: Mutex<Option<AbortOnDropHandle<()>>>,
}

/// Writes the events that no call caused.
#[derive(Clone)]
struct EventWriter(Enforcer);

impl LifecycleAudit {
    /// Writes `STARTUP`, with `more` among its details.
    pub fn begin(policy: &Policy, transport: &Transport, mut more: Value) -> Self {
        let events = EventWriter(policy.enforcer().clone());
        let watch = ChangeAudit::new(events.clone(), policy);
        more["weave_version"] = env!("CARGO_PKG_VERSION").into();
        more["pid"] = std::process::id().into();
        more["mode"] = json!(events.0.mode());
        watch.describe(&mut more);
        events.note("STARTUP", AuditLevel::Info, &more);

        let handshakes = Arc::new(Handshakes::new(events.clone()));
        transport.report_handshakes(handshakes.clone());
        let summaries = handshakes.clone();
        let watching = tokio::spawn(async move {
            tokio::join!(watch.run(), summaries.summarise_at_intervals());
        });
        let watching = Mutex::new(Some(AbortOnDropHandle::new(watching)));
        Self { events, handshakes, began: Instant::now(), watching }
    }

    /// Has the handshakes of `listener` recorded too.
    pub fn watch(&self, listener: Listener) -> Listener {
        listener.report_handshakes(self.handshakes.clone())
    }

    /// Writes `SHUTDOWN`, then signs and syncs the log, once.
    pub async fn end(&self) {
        if self.watching.lock().take().is_none() {
            return;
        }
        self.handshakes.summarise();
        let uptime = self.began.elapsed().as_secs_f64();
        self.events.note("SHUTDOWN", AuditLevel::Info, &json!({"uptime": uptime}));
        let log = self.events.0.audit().clone();
        if let Ok(Err(problem)) = tokio::task::spawn_blocking(move || log.checkpoint()).await {
            tracing::error!(problem, "the end of the audit log is unwritten");
        }
    }
}

impl EventWriter {
    fn note(&self, event_type: &str, level: AuditLevel, details: &Value) {
        self.0.audit().note(event_type, level, &AuditCause::runtime(self.0.policy_revision()), details);
    }
}
