//! Passes a person's request on to an agent.

use futures::{StreamExt, stream};
use weave_a2a::{Call, Error, ErrorKind, EventStream, Handler, Request, Response, Timestamp, async_trait};
use weave_client::{Outbound, approvals::DECIDE};
use weave_id::SpiffeId;

use crate::{
    card::{self, Schemes},
    token::Person,
};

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
}

impl Caller {
    /// Whose share of the listener's memory a body takes.
    pub(crate) fn name(&self) -> &str {
        self.person.as_ref().map_or("", |person| person.user.id().as_str())
    }
}

impl Forward {
    pub(crate) fn new(outbound: Outbound, url: String, schemes: Schemes) -> Self {
        Self { outbound, url, schemes }
    }

    async fn for_person(
        &self,
        person: Person,
        agent: &SpiffeId,
        call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        if !person.shows_sign_in && request.operation() == DECIDE {
            let problem = "only a person can answer an approval request, and this token shows no sign-in; \
                have the issuer add `auth_time` or `email` to people's access tokens";
            return Err(Error::new(ErrorKind::PermissionDenied, problem));
        }
        let outbound = self.outbound.for_user_until(person.user, person.expires_at);
        Ok(match outbound.client_of(agent.clone()).handle(call, request).await? {
            Response::Stream(events) => Response::Stream(until(person.expires_at, events)),
            response => response,
        })
    }
}

#[async_trait]
impl Handler<Caller> for Forward {
    async fn handle(&self, call: Call<Caller>, request: Request) -> Result<Response, Error> {
        let (Caller { person, path, agent }, call) = call.replace_caller(());
        let response = match person {
            Some(person) => self.for_person(person, &agent, call, request).await?,
            // A client reads the card to learn how to sign in, so that cannot need a token.
            None if request == Request::GetAgentCard => card::placeholder(path.trim_start_matches('/')),
            None => return Err(Error::new(ErrorKind::Unauthenticated, "sign in first")),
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
