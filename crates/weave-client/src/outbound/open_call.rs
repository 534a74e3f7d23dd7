//! A call to a model or a tool, from its permit to its end.

use weave_a2a::{Error, ErrorKind, TaskState};
use weave_guard::{
    LiveDecision,
    observe::{Exchange, Outcome},
};
use weave_identity::Identity;

use crate::{CallError, WithheldCall};

pub(super) struct OpenCall {
    pub(super) live: LiveDecision,
    pub(super) exchange: Observed,
    pub(super) identity: Identity,
}

/// The call's span, if anybody observes.
pub(super) struct Observed(pub(super) Option<Box<Exchange>>);

impl OpenCall {
    pub(super) async fn watch<T>(&mut self, work: impl Future<Output = T> + Unpin) -> Result<T, CallError> {
        // Policy allowed it to this identity, which may have been withdrawn.
        if let Err(error) = self.identity.svid() {
            return Err(self.exchange.refused(Error::new(ErrorKind::Unreachable, error.to_string())));
        }
        self.live.unless_refused(work).await.map_err(|refusal| self.exchange.refused(refusal))
    }

    pub(super) fn end(self, is_success: bool) {
        let Some(mut exchange) = self.exchange.0 else { return };
        match is_success {
            true => exchange.end(Outcome::Answered(None)),
            false => exchange.end(Outcome::Failed(&Error::new(ErrorKind::Unavailable, "the call failed"))),
        }
    }
}

impl Observed {
    /// Ends the span.
    pub(super) fn refused(&mut self, refusal: Error) -> CallError {
        if let Some(exchange) = &mut self.0 {
            exchange.end(match WithheldCall::in_error(&refusal) {
                Some(_) => Outcome::Answered(Some(TaskState::AuthRequired)),
                None => Outcome::Failed(&refusal),
            });
        }
        refusal.into()
    }
}
