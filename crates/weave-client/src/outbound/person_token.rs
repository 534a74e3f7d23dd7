//! Gets a person's token for an outside service from their gateway. It is kept in memory only.

use std::{
    error::Error as _,
    sync::Arc,
    time::{Duration, Instant},
};

use moka::{Expiry, policy::EvictionPolicy, sync::Cache};
use serde_json::json;
use tokio::time::{sleep, timeout};
use weave_a2a::{Client, CustomRequest, Error, ErrorKind, Request, TaskId, Timestamp};
use weave_guard::{
    Subject,
    chain::{Behalf, Delegation, EXPIRED},
};
use weave_id::SpiffeId;
use weave_transport::TransportError;

use super::{CallError, CallOptions, Outbound, guard::OutboundGuard};
use crate::{
    ParentTask, PersonToken,
    exchange::{EXCHANGE_TOKEN, ExchangeToken, ExchangedToken, PERSON_AWAY},
};

/// The gateway gives the issuer eight seconds for each of two requests.
const TIMEOUT: Duration = Duration::from_secs(20);
/// A token with less time left is replaced, so that it does not expire on its way.
const MARGIN: Duration = Duration::from_secs(15);
/// So long may a task go on with a token that its gateway would no longer give.
const LONGEST_USE: Duration = Duration::from_secs(5 * 60);
/// How often a renewed chain may find no token. Together the pauses outlast a replica's memory of one that it kept.
const RETURNS: (usize, Duration) = (5, Duration::from_secs(2));
const REMEMBERED_BYTES: u64 = 16 << 20;

/// The tokens that gateways have given us.
pub(super) struct PersonTokens(Cache<(Holder, String), Remembered>);

#[derive(PartialEq, Eq, Hash)]
enum Holder {
    /// Each task asks for itself, since the gateway's policy decides on its chain.
    Task(TaskId),
    /// A person by way of these agents. It only serves to cancel what a task has left behind, when no chain is left.
    Path(SpiffeId, Vec<SpiffeId>),
}

#[derive(Clone)]
struct Remembered {
    token: PersonToken,
    until: Timestamp,
}

struct Until;

impl Outbound {
    /// The token for `audience` of the person for whom `task` runs, from the gateway at which they signed in.
    ///
    /// Policy decides at both ends, on the operation `ExchangeToken`. If the person's sign-in has expired, or the
    /// gateway no longer holds it, the task waits in AUTH_REQUIRED until they return. Nothing is journaled, and the
    /// future may be dropped at any time.
    pub async fn token_of_person(
        &self,
        task: &Arc<ParentTask>,
        audience: &str,
    ) -> Result<PersonToken, CallError> {
        Ok(self.person_token(task, audience, true).await?)
    }

    /// Unless it `waits`, a gateway that holds no token is [an error](is_person_away).
    pub(super) async fn person_token(
        &self,
        task: &Arc<ParentTask>,
        audience: &str,
        waits: bool,
    ) -> Result<PersonToken, Error> {
        let key = (Holder::Task(task.run.task_id().clone()), audience.to_owned());
        match self.0.person_tokens.0.get(&key) {
            Some(known) => Ok(known.token),
            None => Box::pin(self.ask_gateway(task, audience, waits)).await,
        }
    }

    async fn ask_gateway(
        &self,
        task: &Arc<ParentTask>,
        audience: &str,
        waits: bool,
    ) -> Result<PersonToken, Error> {
        let mut options = CallOptions::unjournaled(Some(task.clone()));
        let behalf = options.behalf(self.id());
        let gateway = behalf.user.as_ref().and(behalf.chain.first()).ok_or_else(|| no_person(audience))?;
        options.subject = Some(Subject::new(audience, json!({})));
        let guard = self.guard(self.route_to(gateway.clone()), options);
        let (mut spent_link, mut tries) = (None, 0);
        let token = loop {
            let delegation = guard.options.confirm_without(spent_link.as_deref()).await?;
            let link = delegation.as_ref().and_then(Delegation::first_link);
            match guard.exchange(delegation, audience).await {
                Ok(token) => break token,
                Err(error) if tries == RETURNS.0 => return Err(error),
                Err(error) if waits && is_person_away(&error) => spent_link = link,
                Err(error) if has_mark(&error, EXPIRED) => {}
                Err(error) => return Err(error),
            }
            if tries > 0 {
                sleep(RETURNS.1).await;
            }
            tries += 1;
        };
        self.0.person_tokens.remember(task.run.task_id(), &behalf, audience, &token);
        Ok(token)
    }
}

impl OutboundGuard {
    async fn exchange(&self, delegation: Option<Delegation>, audience: &str) -> Result<PersonToken, Error> {
        let (gateway, identity) = (&self.route.target, self.outbound.transport.identity());
        let rights = match self.options.rights(Some(audience)) {
            Ok(rights) => rights,
            Err(reason) => {
                let request = Request::Custom(CustomRequest::new(EXCHANGE_TOKEN, &json!({}))?);
                return Err(self.refuse_about(&request, self.options.subject.as_ref(), reason).await);
            }
        };
        let chain_expiry = delegation.as_ref().map(|it| it.expires_at).unwrap_or_default();
        let chain =
            self.options.chain(delegation, identity, gateway, rights, ExchangeToken::digest(audience))?;
        let request =
            CustomRequest::new(EXCHANGE_TOKEN, &ExchangeToken { audience: audience.into(), chain })?;
        let answer = timeout(TIMEOUT, Client::new(self.clone()).custom(request)).await;
        let answer = answer.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unreachable, "no answer in time")));
        let ExchangedToken { access_token, expires_at } =
            answer.map_err(|error| explained(error, gateway))?;
        PersonToken::new(access_token, expires_at.min(chain_expiry)).ok_or_else(|| {
            Error::new(ErrorKind::InvalidAgentResponse, "the gateway gave a token that fits in no header")
        })
    }
}

impl PersonTokens {
    /// The last that any task of `behalf` was given.
    pub(super) fn last_of(&self, behalf: &Behalf, audience: &str) -> Option<PersonToken> {
        self.0.get(&(Holder::path(behalf)?, audience.to_owned())).map(|known| known.token)
    }

    fn remember(&self, task: &TaskId, behalf: &Behalf, audience: &str, token: &PersonToken) {
        let left = token.expires_at().remaining();
        let until = Timestamp::now().after((left - MARGIN.min(left / 2)).min(LONGEST_USE));
        let holders = [(Some(Holder::Task(task.clone())), until), (Holder::path(behalf), token.expires_at())];
        for (holder, until) in holders {
            if let Some(holder) = holder {
                self.0.insert((holder, audience.to_owned()), Remembered { token: token.clone(), until });
            }
        }
    }
}

impl Holder {
    fn path(behalf: &Behalf) -> Option<Self> {
        Some(Self::Path(behalf.user.as_ref()?.id().clone(), behalf.chain.clone()))
    }
}

impl Default for PersonTokens {
    fn default() -> Self {
        let weight = |known: &Remembered| 512 + 2 * known.token.secret().len();
        let cache = Cache::builder()
            .max_capacity(REMEMBERED_BYTES)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(move |_, known| weight(known).try_into().unwrap_or(u32::MAX))
            .expire_after(Until);
        Self(cache.build())
    }
}

impl<K> Expiry<K, Remembered> for Until {
    fn expire_after_create(&self, _: &K, known: &Remembered, _: Instant) -> Option<Duration> {
        Some(known.until.remaining())
    }

    fn expire_after_update(
        &self,
        _: &K,
        known: &Remembered,
        _: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        Some(known.until.remaining())
    }
}

/// Whether the gateway holds no token of the sign-in, so that only the person's return helps.
pub(super) fn is_person_away(error: &Error) -> bool {
    has_mark(error, PERSON_AWAY)
}

pub(super) fn no_person(audience: &str) -> Error {
    let problem = format!("a person's token for {audience:?} is needed, and the call is made for no person");
    Error::new(ErrorKind::Unauthenticated, problem)
}

fn has_mark(error: &Error, (key, value): (&str, &str)) -> bool {
    error.metadata().get(key).is_some_and(|found| found == value)
}

/// Otherwise the error would seem to be the outside service's. Nothing has been sent there yet.
fn explained(error: Error, gateway: &SpiffeId) -> Error {
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    let (kind, problem) = match error.kind() {
        _ if matches!(cause, Some(TransportError::Unresolved { .. })) => {
            (ErrorKind::Unreachable, "no address is known for it; list it under `peers`")
        }
        ErrorKind::MethodNotFound => {
            (ErrorKind::UnsupportedOperation, "it exchanges no tokens; give an issuer there an `exchange`")
        }
        ErrorKind::Unreachable | ErrorKind::ConnectionLost => (ErrorKind::Unreachable, error.message()),
        _ => return error,
    };
    Error::new(kind, format!("the person's token cannot be had from the gateway {gateway}: {problem}"))
        .with_source(error)
}
