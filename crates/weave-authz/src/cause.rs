use std::sync::Arc;

use serde::Serialize;
use weave_id::{SpiffeId, User};

use crate::{PolicyInput, Verdict, input::TracePart};

/// The decision under which something is done, as audit records name it. Cheap to clone.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct AuditCause(Arc<Cause>);

#[derive(Debug, Default, Serialize)]
struct Cause {
    decision_id: Option<String>,
    policy_revision: Option<String>,
    chain: Vec<SpiffeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<User>,
    trace_id: Option<TracePart<16>>,
    span_id: Option<TracePart<8>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_id: Option<String>,
}

impl AuditCause {
    /// For what no call caused, such as a start.
    pub fn runtime(policy_revision: Option<String>) -> Self {
        Self(Arc::new(Cause { policy_revision, ..Cause::default() }))
    }

    /// The task that the decision was about, if that had an ID by then.
    pub fn task_id(&self) -> Option<&str> {
        self.0.task_id.as_deref()
    }

    pub(crate) fn of(input: &PolicyInput, decision_id: &str, verdict: &Verdict) -> Self {
        Self(Arc::new(Cause {
            decision_id: Some(decision_id.to_owned()),
            policy_revision: verdict.revision().map(str::to_owned),
            chain: input.chain().to_vec(),
            user: input.user().cloned(),
            trace_id: input.trace().0,
            span_id: input.trace().1,
            task_id: input.task().map(str::to_owned),
        }))
    }
}
