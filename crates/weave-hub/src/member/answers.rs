//! The hub's answers to searches. The last one stands for as long as the hub gives no other.

use std::{
    cmp::Reverse,
    fmt,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use moka::{policy::EvictionPolicy, sync::Cache};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::{Instant, sleep, timeout},
};
use weave_a2a::{Error, ErrorKind, async_trait};
use weave_agent::{CallError, Discovery, FoundAgent, FoundCapability, HealthStatus, Search};

use super::{
    replicas::AddressBook,
    state_file::{StateFile, Stored},
};
use crate::{HubClient, ListedAgent, Liveness, Query};

pub(super) const FILE: &str = "answers.json";

pub(super) const FRESH_FOR: Duration = Duration::from_secs(2);
/// For an answer that was of no use, so that a new agent is found at once.
pub(super) const RECHECK_AFTER: Duration = Duration::from_millis(100);
/// How long a call that could go on without a new answer waits for one.
const BRIEF_WAIT: Duration = Duration::from_millis(500);
/// The first has a connection to make, and what it could go on with may be very old.
const FIRST_WAIT: Duration = Duration::from_secs(3);
const SEARCH_TIME: Duration = Duration::from_secs(10);
const MAX_AGENTS: usize = 1000;
const MAX_SEARCHES_AT_ONCE: usize = 16;
const MAX_KEPT_BYTES: u64 = 32 << 20;
const MAX_SAVED_BYTES: usize = 1 << 20;

pub(super) struct Answers {
    pub(super) book: AddressBook,
    hub: HubClient,
    kept: Cache<Search, Answer>,
    /// Equal searches share a turn, so that a burst of calls asks once.
    turns: [Arc<Mutex<()>>; MAX_SEARCHES_AT_ONCE],
    hasher: RandomState,
    has_asked: AtomicBool,
    is_hub_failing: AtomicBool,
    state_file: Mutex<StateFile>,
}

/// How much an asker needs a new answer.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub(super) max_age: Duration,
    /// Whether it has another way to go on, and so should not wait long.
    pub(super) can_do_without: bool,
}

#[derive(Clone)]
struct Answer {
    agents: Agents,
    /// `None` for one that an earlier process got.
    at: Option<Instant>,
    bytes: usize,
}

type Agents = Arc<Vec<Known>>;

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Known {
    agent: FoundAgent,
    replicas: Vec<(String, Liveness)>,
}

pub(super) struct Searcher(pub(super) Arc<Answers>);

#[async_trait]
impl Discovery for Searcher {
    async fn find(&self, search: &Search) -> Result<Vec<FoundAgent>, CallError> {
        let was_empty = self.0.kept.get(search).is_some_and(|answer| answer.agents.is_empty());
        let need = Need { max_age: if was_empty { RECHECK_AFTER } else { FRESH_FOR }, can_do_without: false };
        Ok(self.0.get(search, need).await?.iter().map(|known| known.agent.clone()).collect())
    }
}

impl Answers {
    pub(super) fn new(hub: HubClient, state_file: StateFile) -> Arc<Self> {
        let saved: Vec<(Search, Agents)> =
            state_file.read().map(|stored| stored.content).unwrap_or_else(|error| {
                tracing::warn!(%error, "starting without the hub's last answers");
                Vec::new()
            });
        let kept = Cache::builder()
            .max_capacity(MAX_KEPT_BYTES)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, answer: &Answer| answer.bytes.try_into().unwrap_or(u32::MAX));
        let answers = Self {
            book: AddressBook::new(),
            hub,
            kept: kept.build(),
            turns: Default::default(),
            hasher: RandomState::new(),
            has_asked: AtomicBool::new(false),
            is_hub_failing: AtomicBool::new(false),
            state_file: Mutex::new(state_file),
        };
        saved.into_iter().rev().for_each(|(search, agents)| answers.keep(search, agents, None));
        Arc::new(answers)
    }

    pub(super) async fn get(self: &Arc<Self>, search: &Search, need: Need) -> Result<Agents, CallError> {
        let fresh = || {
            let answer = self.kept.get(search)?;
            answer.at.is_some_and(|at| at.elapsed() < need.max_age).then_some(answer.agents)
        };
        if let Some(agents) = fresh() {
            return Ok(agents);
        }
        let turn = self.turns[self.hasher.hash_one(search) as usize % MAX_SEARCHES_AT_ONCE].clone();
        let last = self.kept.get(search).map(|answer| answer.agents).filter(|agents| !agents.is_empty());
        let Some(last) = last.or_else(|| need.can_do_without.then(Agents::default)) else {
            let asking = async {
                let turn = turn.lock_owned().await;
                match fresh() {
                    Some(agents) => Ok(agents),
                    None => self.ask_apart(search, turn).await,
                }
            };
            return timeout(SEARCH_TIME, asking).await.unwrap_or_else(|_| Err(silence()));
        };
        let Ok(turn) = turn.try_lock_owned() else { return Ok(last) };
        let is_hub_failing = self.is_hub_failing.load(Relaxed);
        let wait = if self.has_asked.load(Relaxed) { BRIEF_WAIT } else { FIRST_WAIT };
        let asking = self.ask_apart(search, turn);
        if is_hub_failing {
            return Ok(last);
        }
        match timeout(wait, asking).await {
            Ok(answered @ (Ok(_) | Err(CallError::Denied { .. }))) => answered,
            _ => Ok(last),
        }
    }

    /// On a task of its own, so that the answer is kept even if the asker has gone on without it.
    fn ask_apart(
        self: &Arc<Self>,
        search: &Search,
        turn: OwnedMutexGuard<()>,
    ) -> impl Future<Output = Result<Agents, CallError>> + use<> {
        self.has_asked.store(true, Relaxed);
        let (answers, search) = (self.clone(), search.clone());
        let asking = tokio::spawn(async move {
            let answer = answers.ask(search).await;
            let is_failing = matches!(answer, Err(CallError::Unreachable(_) | CallError::RateLimited(_)));
            answers.is_hub_failing.store(is_failing, Relaxed);
            if is_failing {
                // The turn is held meanwhile, so that calls in an outage do not each try the hub.
                tokio::spawn(async move {
                    sleep(RECHECK_AFTER).await;
                    drop(turn);
                });
            }
            answer
        });
        async { asking.await.map_err(Error::internal)? }
    }

    async fn ask(&self, search: Search) -> Result<Agents, CallError> {
        let query = query(&search);
        let listed = match timeout(SEARCH_TIME, self.hub.discover_up_to(&query, MAX_AGENTS)).await {
            Ok(Ok(listed)) => listed,
            Ok(Err(CallError::TimedOut(_))) | Err(_) => return Err(silence()),
            Ok(Err(error)) => {
                // A refusal is an answer, and no outage to be bridged.
                if matches!(error, CallError::Denied { .. }) && self.kept.remove(&search).is_some() {
                    self.save().await;
                }
                return Err(error);
            }
        };
        let agents: Agents = Arc::new(listed.into_iter().map(Known::from).collect());
        let before = self.kept.get(&search).map(|answer| answer.agents).unwrap_or_default();
        let is_worth_saving = before != agents && !search.include_schemas;
        self.keep(search, agents.clone(), Some(Instant::now()));
        if is_worth_saving {
            self.save().await;
        }
        Ok(agents)
    }

    fn keep(&self, search: Search, agents: Agents, at: Option<Instant>) {
        agents.iter().for_each(|known| self.book.learn(&known.agent.id, &known.replicas, at));
        let bytes = 256 + serde_json::to_vec(&(&search, &agents)).map_or(0, |json| json.len());
        self.kept.insert(search, Answer { agents, at, bytes });
    }

    /// The newest answers, for a process that starts while the hub is down.
    async fn save(&self) {
        let state_file = self.state_file.lock().await;
        let mut answers: Vec<_> = (self.kept.iter())
            .filter(|(search, answer)| !search.include_schemas && !answer.agents.is_empty())
            .collect();
        answers.sort_by_key(|(_, answer)| Reverse(answer.at));
        let mut room = MAX_SAVED_BYTES;
        let fitting = answers.into_iter().filter_map(|(search, answer)| {
            room = room.checked_sub(answer.bytes)?;
            Some((search, answer.agents))
        });
        let fitting: Vec<_> = fitting.collect();
        if let Err(error) = state_file.write(Stored::new(fitting, None)).await {
            tracing::info!(%error, "the hub's answers will not outlast this process");
        }
    }
}

impl fmt::Debug for Searcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Searcher").field("hub", self.0.hub.id()).finish_non_exhaustive()
    }
}

impl From<ListedAgent> for Known {
    fn from(listed: ListedAgent) -> Self {
        let health = match listed.health {
            Liveness::Healthy => HealthStatus::Healthy,
            Liveness::Degraded => HealthStatus::Degraded,
            Liveness::Down => HealthStatus::Stopped,
        };
        let mut agent = FoundAgent::new(listed.id, health);
        (agent.name, agent.description) = (listed.name, listed.description);
        for offered in listed.capabilities {
            let mut found = FoundCapability::new(offered.name);
            (found.description, found.tags) = (offered.description, offered.tags);
            (found.input_schema, found.output_schema) = (offered.input_schema, offered.output_schema);
            agent.capabilities.push(found);
        }
        let replicas = listed.instances.iter().map(|one| (one.address.to_string(), one.health)).collect();
        Self { agent, replicas }
    }
}

fn query(search: &Search) -> Query {
    let query = Query::default().include_schemas(search.include_schemas);
    let query = search.agents.iter().fold(query, Query::agent);
    let query = search.capabilities.iter().fold(query, Query::capability);
    let query = search.tags.iter().fold(query, Query::tag);
    search.health.iter().map(|&status| Liveness::from(status)).fold(query, Query::health)
}

/// Not a time-out, which would say that a task may have been started.
fn silence() -> CallError {
    Error::new(ErrorKind::Unreachable, "the hub did not answer in time").into()
}
