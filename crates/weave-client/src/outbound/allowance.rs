//! A child's part of its parent's budget.

use std::sync::Arc;

use weave_a2a::{Error, ErrorKind};
use weave_guard::Subject;

use super::{CallError, CallOptions, call::Prepared};
use crate::{
    BudgetError, ParentTask,
    budget::{Portion, Share},
};

impl Prepared {
    /// Sets the child's budget aside and narrows `options` to it. A shortfall is an audited denial.
    pub(super) async fn fund(
        &self,
        parent_task: &ParentTask,
        options: &mut CallOptions,
        key: &str,
    ) -> Result<(), CallError> {
        match parent_task
            .set_aside(key, Portion::new(options.narrowed_to.budget, self.monitor.later_calls))
            .await
        {
            Ok(share) => {
                options.take_share(share);
                Ok(())
            }
            Err(shortfall @ BudgetError::Exhausted { .. }) => {
                let subject = Subject { behalf: options.behalf(self.outbound.id()), ..self.subject.clone() };
                let live = self.outbound.0.decision(
                    &self.route.target,
                    "SendStreamingMessage",
                    Some(&subject),
                    options.scope(),
                );
                Err(live.refuse(&shortfall.to_string()).await.into())
            }
            Err(error) => {
                Err(Error::new(ErrorKind::Unavailable, error.to_string()).with_source(error).into())
            }
        }
    }
}

impl CallOptions {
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
