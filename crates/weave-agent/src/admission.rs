//! The right of a task to run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weave_a2a::{Error, TaskId, TraceContext};
use weave_authz::Permit;
use weave_guard::{Owner, chain::Delegation, observe::TraceScope};
use weave_tasks::Origin;

use crate::handoff::Granted;

/// Who was let in, by which decision, and for what.
pub(crate) struct Admission {
    pub(crate) owner: Owner,
    pub(crate) permit: Permit,
    pub(crate) stored: StoredAdmission,
}

/// What is stored with a task, to decide on it again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredAdmission {
    pub(crate) operation: std::borrow::Cow<'static, str>,
    /// The URIs of the extensions that the first message activated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) extensions: Vec<String>,
    pub(crate) delegation: Delegation,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) handoff: Option<Arc<Granted>>,
    /// For a task that waited for approval before its work was made: the worker's memo of the first message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) send_memo: Option<Box<RawValue>>,
    /// For such a task too: its send's metadata, should policy demand a further approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) request_metadata: Option<weave_a2a::Metadata>,
    /// The task's own span.
    pub(crate) trace: TraceContext,
}

impl Admission {
    pub(crate) fn scope(&self, task: &TaskId) -> Arc<TraceScope> {
        TraceScope::of_task(Some(self.stored.trace.clone()), task)
    }
}

impl StoredAdmission {
    pub(crate) fn of(origin: &Origin) -> Result<Self, Error> {
        serde_json::from_str(origin.memo.as_ref().map_or("null", |memo| memo.get())).map_err(Error::internal)
    }

    /// The span for what is done about the task outside its runs.
    pub(crate) fn scope(&self, origin: &Origin) -> Arc<TraceScope> {
        let scope = TraceScope::of_task(Some(self.trace.clone()), &origin.task);
        scope.note_capability(&origin.action);
        scope
    }
}
