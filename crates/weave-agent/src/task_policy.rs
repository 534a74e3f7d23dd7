//! Decisions on a stored task, which are made on the input that it began with.

use std::sync::Arc;

use serde_json::Value;
use weave_a2a::{Error, Message};
use weave_authz::Demand;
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

    /// Asks whether the send that started a task would be allowed now. Its work has begun, so no demand holds it.
    pub(crate) async fn admit_again(&self, origin: &Origin) -> Result<Admission, NotPermitted> {
        self.decide_again(origin, None, Vec::new()).await.map(|(admission, _)| admission)
    }

    /// Decides the task's first message again, or else its `follow_up`, and gives what policy demands of it now.
    pub(crate) async fn decide_again(
        &self,
        origin: &Origin,
        follow_up: Option<&Message>,
        other_readings: Vec<Value>,
    ) -> Result<(Admission, Vec<Demand>), NotPermitted> {
        let (Ok(owner), Ok(stored)) = (origin.owner.parse::<Owner>(), StoredAdmission::of(origin)) else {
            return Err(NotPermitted::Refused("its caller cannot be read".into()));
        };
        let subject = self.subject_of(origin, &stored);
        let deciding = async {
            let decision = self.policy.check_peer(owner.caller(), &stored.operation, Some(&subject)).await?;
            let mut decision = decision.able_to_wait(true);
            let permit = match follow_up {
                Some(message) => decision.decide_follow_up(message).await?,
                None => decision.decide_start(&origin.message).await?,
            };
            for reading in other_readings {
                decision.check_reading(reading, follow_up.unwrap_or(&origin.message)).await?;
            }
            Ok::<_, Error>((permit, decision.take_demands()))
        };
        match stored.scope(origin).around(deciding).await {
            Ok((permit, demands)) => Ok((Admission { owner, permit, stored }, demands)),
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
