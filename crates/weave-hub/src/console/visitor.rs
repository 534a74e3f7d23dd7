//! Whom a request to the console acts as.

use std::time::Duration;

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use weave_agent::Outbound;
use weave_id::{SpiffeId, User};

use super::problem::Problem;
use crate::HubClient;

/// With the wait of a watch, still within the time that a request has.
const HUB_TIMEOUT: Duration = Duration::from_secs(10);
/// A page asks several things at once, which a hub may count as a burst.
const HUB_PATIENCE: Duration = Duration::from_secs(3);

/// Someone who has been let in to the console. Their requests go out through their own [`Outbound`].
#[derive(Debug, Clone)]
pub struct Visitor {
    pub(super) outbound: Outbound,
    pub(super) user: Option<User>,
    pub(super) hub: Option<HubClient>,
}

/// A visitor who is shown the fleet.
pub(super) struct Operator {
    pub(super) outbound: Outbound,
    pub(super) hub: HubClient,
}

impl Visitor {
    /// `user` is the person for whom `outbound` calls. With a `hub` they are shown its fleet, and without one only
    /// the approvals that wait for them.
    pub fn new(outbound: Outbound, user: Option<User>, hub: Option<&SpiffeId>) -> Self {
        let hub = hub.and_then(|hub| HubClient::new(&outbound, hub.as_str()).ok());
        Self { hub: hub.map(|hub| hub.with_timeout(HUB_TIMEOUT).with_patience(HUB_PATIENCE)), outbound, user }
    }
}

impl<S: Sync> FromRequestParts<S> for Visitor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.remove().ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "sign in first"))
    }
}

impl<S: Sync> FromRequestParts<S> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Visitor { outbound, hub, .. } = Visitor::from_request_parts(parts, state).await?;
        let hub =
            hub.ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, "only an operator is shown the fleet"))?;
        Ok(Self { outbound, hub })
    }
}
