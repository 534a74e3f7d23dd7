//! Decisions on a stored task, which are made on the input that it began with.

use std::sync::Arc;

use weave_a2a::Error;
use weave_guard::{InboundPolicy, Owner, Subject, is_denial};
use weave_tasks::{Origin, Outcome, ResumeDecision};

use crate::{
    admission::{Admission, StoredAdmission},
    worker::Worker,
};

pub(crate) struct TaskPolicy {
    pub(crate) policy: Arc<InboundPolicy>,
    pub(crate) worker: Arc<dyn Worker>,
}

pub(crate) enum NotPermitted {
    Refused(String),
    /// Policy cannot say just now.
    Undecided,
}

impl TaskPolicy {
    pub(crate) fn subject_of(&self, origin: &Origin, stored: &StoredAdmission) -> Subject {
        let arguments = self.worker.arguments(&origin.action, &origin.message);
        Subject { behalf: stored.delegation.behalf.clone(), ..Subject::new(origin.action.clone(), arguments) }
    }

    /// Whether `owner` may now do `operation` to its task.
    pub(crate) async fn check(&self, owner: &str, operation: &str, origin: &Origin) -> Result<(), Error> {
        let (owner, stored) =
            (owner.parse::<Owner>().map_err(Error::internal)?, StoredAdmission::of(origin)?);
        let subject = self.subject_of(origin, &stored);
        let checking = async {
            self.policy.check_peer(owner.caller(), operation, Some(&subject)).await?.recheck().await
        };
        stored.scope(origin).around(checking).await.map(drop)
    }

    /// Asks whether the send that started a task would be allowed now.
    pub(crate) async fn admit_again(&self, owner: &str, origin: &Origin) -> Result<Admission, NotPermitted> {
        let (Ok(owner), Ok(stored)) = (owner.parse::<Owner>(), StoredAdmission::of(origin)) else {
            return Err(NotPermitted::Refused("its caller cannot be read".into()));
        };
        let subject = self.subject_of(origin, &stored);
        let deciding = async {
            let mut decision =
                self.policy.check_peer(owner.caller(), &stored.operation, Some(&subject)).await?;
            decision.decide_start(&origin.message).await
        };
        match stored.scope(origin).around(deciding).await {
            Ok(permit) => Ok(Admission { owner, permit, stored }),
            Err(refusal) if is_denial(&refusal) => Err(NotPermitted::Refused(format!(
                "{refusal} (decision {})",
                refusal.decision_id().unwrap_or_default()
            ))),
            Err(_) => Err(NotPermitted::Undecided),
        }
    }
}

impl<C> From<NotPermitted> for ResumeDecision<C> {
    fn from(refusal: NotPermitted) -> Self {
        match refusal {
            NotPermitted::Refused(reason) => {
                Self::Refused(Outcome::failed(format!("the task may not go on: {reason}")))
            }
            NotPermitted::Undecided => Self::Later,
        }
    }
}
