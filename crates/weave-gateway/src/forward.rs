//! Passes a person's request on to an agent.

use std::num::NonZeroU32;

use futures::{StreamExt, stream};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use weave_a2a::{Call, Error, ErrorKind, EventStream, Handler, Request, Response, Timestamp, async_trait};
use weave_client::Outbound;
use weave_id::SpiffeId;

use crate::{
    card::{self, Schemes},
    token::Person,
};

/// Of the cards that are read from agents for strangers.
const STRANGERS_CARDS: Quota = Quota::per_second(NonZeroU32::new(200).unwrap());

/// Who asks, and whom.
#[derive(Clone)]
pub(crate) struct Caller {
    /// A stranger may only ask for a card.
    pub(crate) person: Option<Person>,
    /// `/NAME`, as the client wrote it.
    pub(crate) path: String,
    pub(crate) agent: SpiffeId,
}

pub(crate) struct Forward {
    outbound: Outbound,
    url: String,
    schemes: Schemes,
    strangers_cards: DefaultDirectRateLimiter,
}

impl Caller {
    /// Whose share of the listener's memory a body takes.
    pub(crate) fn name(&self) -> &str {
        self.person.as_ref().map_or("", |person| person.user.id().as_str())
    }
}

impl Forward {
    pub(crate) fn new(outbound: Outbound, url: String, schemes: Schemes) -> Self {
        Self { outbound, url, schemes, strangers_cards: RateLimiter::direct(STRANGERS_CARDS) }
    }

    async fn for_person(
        &self,
        person: Person,
        agent: &SpiffeId,
        call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        let outbound = self.outbound.for_user_until(person.user, person.expires_at);
        Ok(match outbound.client_of(agent.clone()).handle(call, request).await? {
            Response::Stream(events) => Response::Stream(until(person.expires_at, events)),
            response => response,
        })
    }

    /// A client reads the card to learn how to sign in, so that cannot need a token.
    async fn for_stranger(&self, path: &str, agent: &SpiffeId, request: Request) -> Result<Response, Error> {
        let roster = self.outbound.roster();
        if request != Request::GetAgentCard {
            Err(Error::new(ErrorKind::Unauthenticated, "sign in first"))
        } else if roster.peer_name(agent).is_none() || roster.external(agent).is_some() {
            Ok(card::placeholder(path.trim_start_matches('/')))
        } else if self.strangers_cards.check().is_err() {
            Err(Error::new(ErrorKind::RateLimited, "too many cards are asked for without a token; try again"))
        } else {
            // The reason would name the agent's address.
            let away = |_| Error::new(ErrorKind::Unreachable, "the agent gives no card");
            self.outbound.client_of(agent.clone()).handle(Call::new(()), request).await.map_err(away)
        }
    }
}

#[async_trait]
impl Handler<Caller> for Forward {
    async fn handle(&self, call: Call<Caller>, request: Request) -> Result<Response, Error> {
        let (Caller { person, path, agent }, call) = call.replace_caller(());
        let response = match person {
            Some(person) => self.for_person(person, &agent, call, request).await?,
            None => Box::pin(self.for_stranger(&path, &agent, request)).await?,
        };
        Ok(self.schemes.served_at(|| format!("{}{path}", self.url), response))
    }
}

/// Ends a stream with an error when its token expires. The task goes on.
fn until(expiry: Timestamp, events: EventStream) -> EventStream {
    let expired = Box::pin(tokio::time::sleep(expiry.remaining()));
    Box::pin(stream::unfold(Some((events, expired)), |open| async {
        let (mut events, mut expired) = open?;
        tokio::select! {
            biased;
            () = &mut expired => {
                let problem = "the token has expired; subscribe to the task with a new one";
                Some((Err(Error::new(ErrorKind::Unauthenticated, problem)), None))
            }
            event = events.next() => {
                let event = event?;
                let rest = event.is_ok().then_some((events, expired));
                Some((event, rest))
            }
        }
    }))
}
