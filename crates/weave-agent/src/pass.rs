//! The right of a task to run, and how it is earned again after a wait or a restart.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weave_a2a::{TaskId, TraceContext};
use weave_authz::Permit;
use weave_id::SpiffeId;
use weave_tasks::{Origin, Outcome, Readmission};

use crate::{
    checkpoint::Checkpoint, delegation::Delegation, extensions::Active, observe::Scope, vigil::is_denial,
};

/// Who was let in, by which decision, and for what.
pub(crate) struct Pass {
    pub(crate) caller: SpiffeId,
    pub(crate) permit: Permit,
    pub(crate) memo: Memo,
}

/// What is stored with a task, to make its pass anew.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Memo {
    pub(crate) operation: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) extensions: Active,
    pub(crate) delegation: Delegation,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) handoff: Option<Arc<crate::handoff::Granted>>,
    /// The task's own span.
    #[serde(default = "untraced")]
    pub(crate) trace: TraceContext,
}

fn untraced() -> TraceContext {
    TraceContext::generate().unsampled()
}

impl Memo {
    pub(crate) fn of(origin: &Origin) -> Result<Self, weave_a2a::Error> {
        Self::deserialize(&origin.memo).map_err(weave_a2a::Error::internal)
    }
}

pub(crate) enum NoPass {
    Refused(String),
    /// Policy cannot say just now.
    Undecided,
}

impl Pass {
    pub(crate) fn scope(&self, task: &TaskId) -> Arc<Scope> {
        Scope::of_task(Some(self.memo.trace.clone()), task)
    }

    /// Asks whether the send that started a task would be allowed now.
    pub(crate) async fn again(checkpoint: &Checkpoint, owner: &str, origin: &Origin) -> Result<Self, NoPass> {
        let (Ok(caller), Ok(memo)) = (owner.parse(), Memo::of(origin)) else {
            return Err(NoPass::Refused("its caller cannot be read".into()));
        };
        let subject = checkpoint.subject_of(origin, &memo.delegation);
        let decision = async {
            checkpoint
                .vigil(&caller, &memo.operation, Some(&subject))
                .await?
                .decide_start(&origin.message)
                .await
        };
        match Scope::of_origin(origin).around(decision).await {
            Ok(permit) => Ok(Self { caller, permit, memo }),
            Err(refusal) if is_denial(&refusal) => Err(NoPass::Refused(format!(
                "{refusal} (decision {})",
                refusal.decision_id().unwrap_or_default()
            ))),
            Err(_) => Err(NoPass::Undecided),
        }
    }
}

impl<C> From<NoPass> for Readmission<C> {
    fn from(no_pass: NoPass) -> Self {
        match no_pass {
            NoPass::Refused(reason) => {
                Self::Refused(Outcome::failed(format!("the task may not go on: {reason}")))
            }
            NoPass::Undecided => Self::Later,
        }
    }
}
