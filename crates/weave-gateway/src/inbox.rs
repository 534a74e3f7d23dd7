//! Finds the agents at which something waits for a person's approval. They learn of no other agent.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream};
use moka::sync::Cache;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use weave_a2a::ErrorKind;
use weave_client::{CallError, HealthStatus, Outbound, Search};
use weave_id::SpiffeId;

use crate::token::Person;

const AT_ONCE: usize = 32;
const AGENT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(20);
/// Most agents deny most people, and each denial is audited.
const DENIAL_LASTS: Duration = Duration::from_secs(60);
const MAX_DENIALS: u64 = 100_000;

pub(crate) struct Inboxes {
    outbound: Outbound,
    hub: Option<SpiffeId>,
    /// By person, sign-in and agent.
    denials: Cache<(SpiffeId, Option<i64>, SpiffeId), ()>,
}

#[derive(Default, Serialize)]
pub(crate) struct Inbox {
    pub(crate) agents: Vec<Agent>,
    /// How many agents, or the hub that lists them, gave no answer.
    pub(crate) unanswered: usize,
}

#[derive(Serialize)]
pub(crate) struct Agent {
    /// What stands for it in a path.
    name: String,
    pub(crate) id: SpiffeId,
}

impl Inboxes {
    pub(crate) fn new(outbound: Outbound, hub: Option<SpiffeId>) -> Self {
        let denials = Cache::builder().max_capacity(MAX_DENIALS).time_to_live(DENIAL_LASTS).build();
        Self { outbound, hub, denials }
    }

    pub(crate) async fn of(&self, person: &Person) -> Inbox {
        let (deadline, roster) = (Instant::now() + TIMEOUT, self.outbound.roster());
        let mut inbox = Inbox::default();
        let mut agents: BTreeSet<_> = roster.named().into_iter().cloned().collect();
        if self.hub.is_some() {
            let found =
                timeout_at(Instant::now() + AGENT_TIMEOUT, self.outbound.discover(&Search::default())).await;
            match found {
                Ok(Ok(found)) => {
                    agents.extend(
                        found.into_iter().filter(|it| it.health != HealthStatus::Stopped).map(|it| it.id),
                    );
                }
                _ => inbox.unanswered += 1,
            }
        }
        agents.retain(|id| {
            id != roster.own_id() && Some(id) != self.hub.as_ref() && roster.external(id).is_none()
        });
        let ask = |id: SpiffeId| async move {
            let answer =
                timeout_at(deadline.min(Instant::now() + AGENT_TIMEOUT), self.waits(person, &id)).await;
            (id, answer.ok().flatten())
        };
        for (id, waits) in stream::iter(agents).map(ask).buffered(AT_ONCE).collect::<Vec<_>>().await {
            match waits {
                Some(true) => inbox.agents.push(Agent { name: roster.name_of(&id), id }),
                Some(false) => {}
                None => inbox.unanswered += 1,
            }
        }
        inbox
    }

    /// Whether `agent` may have a request for them, if it says.
    async fn waits(&self, Person { user, expires_at, .. }: &Person, agent: &SpiffeId) -> Option<bool> {
        let key = (user.id().clone(), user.auth_time(), agent.clone());
        if self.denials.contains_key(&key) {
            return Some(false);
        }
        let approvals =
            self.outbound.for_user_until(user.clone(), *expires_at).approvals(agent.as_str()).ok()?;
        match approvals.list("").await {
            Ok(page) => return Some(!page.approvals.is_empty() || !page.next_page_token.is_empty()),
            Err(CallError::Denied { .. }) => {}
            Err(CallError::Protocol(error))
                if matches!(error.kind(), ErrorKind::MethodNotFound | ErrorKind::UnsupportedOperation) => {}
            Err(_) => return None,
        }
        self.denials.insert(key, ());
        Some(false)
    }
}
