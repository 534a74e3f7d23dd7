//! `OPERATOR_ACTION`.

use std::sync::Arc;

use serde_json::{Value, json};
use weave_a2a::Error;
use weave_authz::{AuditLevel, AuditLog, Permit};
use weave_guard::{Asker, refused};
use weave_tasks::log::Head;

const EVENT: &str = "OPERATOR_ACTION";

/// What the audit log is told of an action that changes a task or shows its payloads.
pub(super) struct ActionRecord {
    pub(super) log: AuditLog,
    pub(super) permit: Arc<Permit>,
    details: Value,
}

impl ActionRecord {
    pub(super) fn new(asker: Asker<'_>, operation: &str) -> Self {
        Self {
            log: asker.policy().enforcer().audit().clone(),
            permit: asker.permit().clone(),
            details: json!({"caller_id": asker.id(), "operation": operation}),
        }
    }

    pub(super) fn about(self, task: &Head) -> Self {
        self.with("task_id", json!(task.id())).with("capability", task.action().into())
    }

    pub(super) fn with(mut self, name: &str, value: Value) -> Self {
        self.details[name] = value;
        self
    }

    /// The log and the store cannot be written as one. So a record comes first that claims only an attempt, and
    /// without which nothing is done; a second says how it ended. An operator who hangs up stops neither.
    pub(super) async fn around<T: Send + 'static>(
        self,
        action: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let acting = async move {
            let attempt = self.with("outcome", "attempted".into());
            let Self { log, permit, details } = &attempt;
            log.event_async(EVENT, AuditLevel::Warning, permit, details).await.map_err(refused)?;
            log.sync(permit).await.map_err(refused)?;
            let done = action.await;
            let Self { log, permit, details } =
                attempt.with("outcome", if done.is_ok() { "done" } else { "failed" }.into());
            log.note(EVENT, AuditLevel::Warning, permit.cause(), &details);
            done
        };
        tokio::spawn(acting).await.map_err(Error::internal)?
    }
}
