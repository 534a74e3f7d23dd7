//! A child's part of its parent's budget.

use std::sync::Arc;

use weave_a2a::{Error, ErrorKind};
use weave_authz::{AuditLevel, Direction};

use super::{CallError, Shared, call::Prepared};
use crate::{
    BudgetError,
    budget::{Portion, Share},
    delegation::{Acting, Mandate},
    vigil::{Subject, Vigil},
};

impl Prepared {
    /// Sets the child's budget aside and narrows `acting` to it. A shortfall is an audited denial.
    pub(super) async fn fund(
        &self,
        mandate: &Mandate,
        acting: &mut Acting,
        key: &str,
    ) -> Result<(), CallError> {
        match mandate.set_aside(key, Portion::new(acting.narrowed_to.budget, self.watch.later_calls)).await {
            Ok(share) => {
                acting.take_share(share);
                Ok(())
            }
            Err(shortfall @ BudgetError::Exhausted { .. }) => {
                let Shared { enforcer, roster, .. } = &*self.outbound.0;
                let (own_id, target) = (roster.own_id(), self.route.target.clone());
                let input = roster.input(Direction::Outbound, own_id.clone(), target, "SendStreamingMessage");
                let subject = Subject { behalf: acting.behalf(own_id), ..self.subject.clone() };
                let witness = self.outbound.0.witness(acting.scope());
                let vigil =
                    Vigil::new(witness, enforcer, roster, input, Some(&subject), AuditLevel::default());
                Err(vigil.refuse(&shortfall.to_string()).await.into())
            }
            Err(error) => {
                Err(Error::new(ErrorKind::Unavailable, error.to_string()).with_source(error).into())
            }
        }
    }
}

impl Acting {
    pub(super) fn take_share(&mut self, share: Option<Arc<Share>>) {
        if let Some(share) = share {
            (self.narrowed_to.budget, self.share) = (Some(share.cents), Some(share));
        }
    }

    /// For a call that has failed. See [`Share::give_back`].
    pub(super) async fn give_back_share(&self) {
        if let Some(share) = &self.share {
            share.give_back().await;
        }
    }
}
