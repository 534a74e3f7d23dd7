//! One page of the agents that fit a query and that the asker may see.

use std::collections::BTreeSet;

use serde_json::json;
use weave_a2a::Error;
use weave_agent::Asker;
use weave_id::SpiffeId;

use super::{
    Registry,
    filter::Filter,
    index::Entry,
    profile::Profile,
    wire::{AgentPage, ListedAgent, Query},
};

/// The action under which policy decides whether the asker may see one agent.
const SHOW: &str = "ShowAgent";
const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
/// How many candidates are taken from the index at a time, under its lock.
const BATCH: usize = 128;

/// What one page may cost. When any part is used up, the page ends early.
struct Budget {
    agents: usize,
    bytes: usize,
    decisions: usize,
    comparisons: usize,
}

/// Where a walk stands. Its token names the last agent that was shown, and any later one only by its handle.
struct Place {
    shown: String,
    /// The ID and handle of the last candidate.
    passed: (String, String),
}

impl Registry {
    pub(super) async fn discover(&self, asker: Asker<'_>, query: Query) -> Result<AgentPage, Error> {
        if query.include_suspended && !self.0.book.is_operator(asker.owner()) {
            return Err(asker.refuse("only an operator of the hub may list suspended agents").await);
        }
        let filter = Filter::new(&query, self.0.identity.id().trust_domain(), &self.0.settings.id_template)?;
        let (mut budget, mut place) = (Budget::new(&query)?, self.place_of(&query.page_token)?);
        let (mut agents, mut has_moved) = (Vec::new(), false);
        loop {
            let batch = self.0.index.read().candidates(&filter, &place.passed.0, BATCH);
            for entry in &batch {
                let id = &entry.presence.id;
                let fits = filter.admits(entry) && (query.include_suspended || !self.0.book.is_suspended(id));
                if budget.is_used_up(fits) {
                    return Ok(place.ending(agents));
                }
                budget.comparisons = budget.comparisons.saturating_sub(filter.cost(entry));
                if fits {
                    match self.0.listings.spend(asker.owner().actor()) {
                        Ok(()) => budget.decisions -= 1,
                        Err(_) if has_moved => return Ok(place.ending(agents)),
                        Err(over) => return Err(over),
                    }
                    if may_see(asker, entry).await? {
                        let agent =
                            self.listing(entry, &filter, query.include_schemas, asker.owner()).await?;
                        budget.take(&agent);
                        place.shown = id.to_string();
                        agents.push(agent);
                    }
                }
                (place.passed, has_moved) = ((id.to_string(), entry.presence.handle.clone()), true);
            }
            if batch.len() < BATCH {
                return Ok(AgentPage { agents, next_page_token: String::new() });
            }
            tokio::task::yield_now().await;
        }
    }

    fn place_of(&self, token: &str) -> Result<Place, Error> {
        let parts = if token.is_empty() { Some(("", "")) } else { token.split_once(':') };
        let is_sound = |(_, shown): &(&str, &str)| shown.is_empty() || shown.parse::<SpiffeId>().is_ok();
        let (handle, shown) = parts
            .filter(is_sound)
            .ok_or_else(|| Error::invalid_field("pageToken", "is not one of the hub's"))?;
        // If that agent has gone, the walk passes the hidden ones again, and still repeats nothing.
        let passed = self.0.index.read().id_behind(handle).unwrap_or_default().max(shown).to_owned();
        Ok(Place { shown: shown.to_owned(), passed: (passed, handle.to_owned()) })
    }

    async fn listing(
        &self,
        entry: &Entry,
        filter: &Filter,
        include_schemas: bool,
        reader: &weave_agent::Owner,
    ) -> Result<ListedAgent, Error> {
        let id = &entry.presence.id;
        let whole = if include_schemas { self.0.store.profile(id).await? } else { None };
        let profile: &Profile =
            whole.as_ref().filter(|whole| whole.digest == entry.profile.digest).unwrap_or(&entry.profile);
        Ok(ListedAgent {
            id: id.clone(),
            name: profile.name.clone(),
            description: profile.description.clone(),
            version: profile.version.clone(),
            health: entry.health,
            instances: entry.instances(),
            capabilities: profile.capabilities.iter().filter(|found| filter.shows(found)).cloned().collect(),
            standing: self.0.book.shown(id, reader),
        })
    }
}

impl Budget {
    fn new(query: &Query) -> Result<Self, Error> {
        let agents = query.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&agents) {
            return Err(Error::invalid_field("pageSize", format!("expected 1 to {MAX_PAGE_SIZE}")));
        }
        Ok(Self { agents, bytes: 1 << 20, decisions: 1000, comparisons: 100_000 })
    }

    /// A full page goes on past agents that do not fit, so that the last page can say that it is.
    fn is_used_up(&self, next_fits: bool) -> bool {
        self.comparisons == 0 || (next_fits && [self.agents, self.bytes, self.decisions].contains(&0))
    }

    fn take(&mut self, agent: &ListedAgent) {
        self.agents -= 1;
        self.bytes = self.bytes.saturating_sub(serde_json::to_vec(agent).map_or(0, |json| json.len()));
    }
}

impl Place {
    fn ending(&self, agents: Vec<ListedAgent>) -> AgentPage {
        AgentPage { agents, next_page_token: format!("{}:{}", self.passed.1, self.shown) }
    }
}

/// Policy sees the whole agent, so that no choice of filters changes its answer.
async fn may_see(asker: Asker<'_>, entry: &Entry) -> Result<bool, Error> {
    let (id, profile) = (&entry.presence.id, &entry.profile);
    let arguments = json!({
        "agent": id,
        "trust_domain": id.trust_domain().as_str(),
        "capabilities": profile.names().collect::<Vec<_>>(),
        "tags": profile.tags().collect::<BTreeSet<_>>(),
    });
    asker.may(SHOW, arguments).await
}
