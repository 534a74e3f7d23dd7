use std::time::Duration;

use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::time::timeout;
use weave_a2a::{Client, CustomRequest, Error, ErrorKind};
use weave_agent::{CallError, Outbound};
use weave_id::SpiffeId;

use crate::{
    AgentPage, Lease, ListedAgent, Liveness, Query, Registration, Standing, StandingChange, StandingUpdate,
    registry::wire::{DISCOVER, HEARTBEAT, Heartbeat, LEAVE, Leave, REGISTER, Renewed},
    standing::{
        MAX_SUBJECTS,
        wire::{SET, WATCH, Watch, WatchPage},
    },
};

/// Well under the idle timeouts of load balancers.
const WATCH_WAIT: Duration = Duration::from_secs(20);
/// So that a hub cannot keep us paging for ever.
const MAX_PAGES: usize = 4096;
/// How long a walk through pages waits out the hub's limits, for each page.
const PAGING_PATIENCE: Duration = Duration::from_secs(10);

/// The hub's operations, under our own outbound policy. Cheap to clone.
#[derive(Debug, Clone)]
pub struct HubClient {
    id: SpiffeId,
    client: Client,
    timeout: Duration,
}

impl HubClient {
    /// A client of `hub`, a peer's name or a SPIFFE ID. Nothing is dialled yet.
    pub fn new(outbound: &Outbound, hub: &str) -> Result<Self, CallError> {
        let id = outbound.roster().resolve(hub)?;
        Ok(Self { client: outbound.client(id.as_str())?, id, timeout: Duration::from_secs(30) })
    }

    /// Who the hub is.
    pub fn id(&self) -> &SpiffeId {
        &self.id
    }

    /// How long each request may take, beside the wait of a watch; 30 seconds by default.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Waits out the hub's limits, as [`Client::with_patience`] does.
    #[must_use]
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { client: self.client.with_patience(patience), ..self.clone() }
    }

    /// Lists an instance under our own ID. It is safe to repeat.
    pub async fn register(&self, registration: &Registration) -> Result<Lease, CallError> {
        self.ask(REGISTER, registration).await
    }

    /// Keeps an instance listed. With `None` the hub does not know it, and it must register again.
    pub async fn heartbeat(&self, instance: &str, health: Liveness) -> Result<Option<Lease>, CallError> {
        let renewed: Renewed = self.ask(HEARTBEAT, &Heartbeat { instance: instance.into(), health }).await?;
        Ok(renewed.lease)
    }

    /// Takes an instance off the list, and with its last instance the agent.
    pub async fn leave(&self, instance: &str) -> Result<(), CallError> {
        self.ask::<IgnoredAny>(LEAVE, &Leave { instance: instance.into() }).await.map(drop)
    }

    /// One page of the agents that fit `query` and that the hub's policy lets us see.
    pub async fn discover(&self, query: &Query) -> Result<AgentPage, CallError> {
        self.ask(DISCOVER, query).await
    }

    /// The first `limit` agents that fit `query`, from as many pages as it takes.
    pub async fn discover_up_to(&self, query: &Query, limit: usize) -> Result<Vec<ListedAgent>, CallError> {
        let (hub, mut query, mut agents) = (self.with_patience(PAGING_PATIENCE), query.clone(), Vec::new());
        for _ in 0..MAX_PAGES {
            let page = hub.discover(&query).await?;
            agents.extend(page.agents);
            if page.next_page_token.is_empty() || agents.len() >= limit {
                agents.truncate(limit);
                return Ok(agents);
            }
            query.page_token = page.next_page_token;
        }
        Err(endless())
    }

    /// Changes an ID's standing, for good once this returns, and gives what it is now. For operators.
    pub async fn set_standing(&self, change: &StandingChange) -> Result<Standing, CallError> {
        self.ask(SET, change).await
    }

    /// With an empty `cursor`, or one that the hub does not know, a snapshot of all standing. Otherwise what
    /// has changed since; if nothing has, it waits up to 20 seconds for a change. Call it in a loop.
    pub async fn watch_standing(&self, cursor: &str) -> Result<StandingUpdate, CallError> {
        let mut whole = StandingUpdate { cursor: cursor.into(), ..StandingUpdate::default() };
        let (mut hub, mut wait) = (self.clone(), WATCH_WAIT);
        for _ in 0..MAX_PAGES {
            let watch = Watch { cursor: whole.cursor.clone(), wait_ms: crate::millis(wait) };
            let WatchPage { update, more } = hub.ask_waiting(WATCH, &watch, wait).await?;
            if update.is_snapshot {
                whole = update;
            } else {
                whole.standings.extend(update.standings);
                whole.cursor = update.cursor;
            }
            if !more {
                return Ok(whole);
            }
            if whole.standings.len() > 2 * MAX_SUBJECTS {
                break;
            }
            (hub, wait) = (self.with_patience(PAGING_PATIENCE), Duration::ZERO);
        }
        Err(endless())
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &impl Serialize,
    ) -> Result<T, CallError> {
        self.ask_waiting(method, params, Duration::ZERO).await
    }

    /// For a method that may hold its answer back for `wait`.
    pub(crate) async fn ask_waiting<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &impl Serialize,
        wait: Duration,
    ) -> Result<T, CallError> {
        let limit = self.timeout.saturating_add(wait);
        let answer = self.client.custom(CustomRequest::new(method, params)?);
        Ok(timeout(limit, answer).await.map_err(|_| CallError::TimedOut(limit))??)
    }
}

fn endless() -> CallError {
    Error::new(ErrorKind::InvalidAgentResponse, "the hub's pages do not end").into()
}
