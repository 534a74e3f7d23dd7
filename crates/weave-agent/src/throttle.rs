//! Per-caller limits on rate and concurrency.

use weave_a2a::{Error, Request, Response};
use weave_id::SpiffeId;

/// Limits on each caller.
#[derive(Debug, Clone, Default)]
pub struct CallerLimits {}

pub(crate) struct Throttle;

/// One request's place among its caller's.
pub(crate) struct Turn;

impl Throttle {
    pub(crate) fn new(_: CallerLimits) -> Self {
        Self
    }

    pub(crate) fn admit(&self, _: &SpiffeId, _: &Request) -> Result<Turn, Error> {
        Ok(Turn)
    }
}

impl Turn {
    pub(crate) fn lasting_through(self, response: Response) -> Response {
        response
    }
}
