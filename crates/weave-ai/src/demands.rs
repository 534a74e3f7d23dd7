//! Calls that policy allows only once people have approved them.
//!
//! A task must not wait inside the step that makes a call: a restart would then look like one during the call. So that
//! step ends with what is demanded, the wait is a step of its own, and the call is tried in a new one.

use weave_agent::{Context, Result, WithheldCall};

use crate::{AiError, AiErrorKind};

/// The approvals that one call has had so far.
#[derive(Default)]
pub(crate) struct Approved(pub(crate) Vec<WithheldCall>);

/// What follows a try.
pub(crate) enum Next<T> {
    Done(Result<T, AiError>),
    TryAgain,
}

impl Approved {
    /// Waits for what the try in the step `name` has asked for, if anything.
    pub(crate) async fn after<T>(
        &mut self,
        ctx: &Context,
        name: &str,
        tried: Result<T, AiError>,
    ) -> Result<Next<T>> {
        let Some(call) = tried.as_ref().err().and_then(AiError::withheld).cloned() else {
            return Ok(Next::Done(tried));
        };
        if let Err(refusal) = Box::pin(ctx.await_approval_of(name, &call)).await? {
            return Ok(Next::Done(Err(AiError::new(AiErrorKind::Denied, format!("the call was {refusal}")))));
        }
        self.0.push(call);
        Ok(Next::TryAgain)
    }
}
