//! Calls to an external peer that takes the token of the person for whom they are made.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::AUTHORIZATION;
use weave_a2a::{Body, Client, Error, ErrorKind, HttpClient, Remote, Repeat, Request, async_trait};

use super::{CallError, Outbound, call::Prepared, guard::OutboundGuard, person_token::no_person};
use crate::{ParentTask, PersonToken, external::Https};

/// The way to the peer for one call. It asks for the token at each request, since a call may outlast one.
struct PersonalLink {
    https: Https,
    guard: OutboundGuard,
    audience: String,
}

impl OutboundGuard {
    /// What to use in place of `shared` for such a peer. No two calls share it, and so no two people.
    pub(super) async fn personal_remote(
        &self,
        shared: &Remote,
        request: &Request,
    ) -> Result<Option<Remote>, Error> {
        let peer = self.outbound.policy.roster().external(&self.route.target);
        let Some((peer, audience)) = peer.and_then(|peer| Some((peer, peer.person_audience()?))) else {
            return Ok(None);
        };
        // Before a child is recorded. A task's own call waits outside its time limit.
        self.token_for(audience, !self.options.waits_by_itself || request.task_id().is_some()).await?;
        let card = Client::new(shared.clone()).card().await?;
        let https = self.outbound.external_link(peer);
        let link = PersonalLink { https, guard: self.clone(), audience: audience.into() };
        Ok(Some(Remote::with_card(link, shared.settings().clone(), Some(card))))
    }

    /// Boxed, since asking the gateway passes through this guard again.
    fn token_for<'a>(&'a self, audience: &'a str, waits: bool) -> BoxFuture<'a, Result<PersonToken, Error>> {
        Box::pin(async move {
            if let Some(task) = &self.options.parent_task {
                return Outbound(self.outbound.clone(), None).person_token(task, audience, waits).await;
            }
            // Only the cancel of a task's child has a person and no task.
            let behalf = self.options.subject.as_ref().map(|subject| &subject.behalf);
            let behalf = behalf.filter(|behalf| behalf.user.is_some()).ok_or_else(|| no_person(audience))?;
            self.outbound.person_tokens.last_of(behalf, audience).ok_or_else(|| {
                Error::new(
                    ErrorKind::Unauthenticated,
                    "the person's token has expired, and their task has ended",
                )
            })
        })
    }
}

impl Prepared {
    /// If the callee takes the person's token, waits until it is at hand.
    pub(super) async fn await_person(&self, task: &Arc<ParentTask>) -> Result<(), CallError> {
        let peer = self.outbound.roster().external(&self.route.target);
        match peer.and_then(|peer| peer.person_audience()) {
            Some(audience) => self.outbound.token_of_person(task, audience).await.map(drop),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl HttpClient for PersonalLink {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Result<http::Response<Body>, Error> {
        let token = self.guard.token_for(&self.audience, true).await?;
        self.https.send_with(request, Some((AUTHORIZATION, token.authorization().clone()))).await
    }
}
