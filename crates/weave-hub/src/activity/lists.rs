//! The lists of runs and of decisions, newest first across all pages.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use futures::future::try_join_all;
use serde::de::DeserializeOwned;
use weave_a2a::{Error, Timestamp};
use weave_id::SpiffeId;

use super::{
    DecisionOutcome, DecisionPage, DecisionQuery, RunList, RunQuery,
    account::Account,
    intake::{Filed, RunStub},
    table::Kind,
    views::{ANSWER_BYTES, Views},
};

const AGENTS_IN_LISTS: usize = 200;
const READS_AT_ONCE: usize = 8;
const RUNS_READ_FOR_A_PAGE: usize = 4096;
const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 200;
/// How far a reporter's clock may be ahead of the hub's.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// An item's time, and its ID to break ties. A page token names one, so new items do not shift the pages.
type Position = (Timestamp, String);

/// Gathers the newest items that come after a page token.
struct Page<T> {
    after: Option<Position>,
    size: usize,
    /// One more than the page holds, which tells that another page follows.
    items: BTreeMap<Position, T>,
}

/// A run that has not been read yet. Its root began between `first` and `last`.
struct Candidate {
    trace_id: String,
    first: Timestamp,
    last: Timestamp,
}

/// The time by which a record is listed, so that a date in the future keeps nothing at the top.
pub(super) fn believed(reported: Timestamp, received: Timestamp) -> Timestamp {
    reported.min(received.after(CLOCK_SKEW))
}

impl Views {
    /// Only a whole run tells which call is its root, so runs are read until no other can belong on the page.
    pub(super) async fn runs(&self, query: RunQuery) -> Result<RunList, Error> {
        let mut page = Page::new(query.page_size, &query.page_token)?;
        let (mut candidates, mut truncated) = self.candidates(query.agent.as_ref()).await?;
        candidates.retain(|run| page.is_after_token(&(run.first, run.trace_id.clone())));
        candidates.sort_by(|one, other| (other.last, &other.trace_id).cmp(&(one.last, &one.trace_id)));
        for (index, some) in candidates.chunks(READS_AT_ONCE).enumerate() {
            if some.iter().all(|run| page.ends_before(&(run.last, run.trace_id.clone()))) {
                break;
            }
            if index * READS_AT_ONCE >= RUNS_READ_FOR_A_PAGE {
                truncated = true;
                break;
            }
            let reads: Vec<_> = some.iter().map(|run| self.run(&run.trace_id)).collect();
            for (run, tree) in some.iter().zip(try_join_all(reads).await?) {
                if let Some(tree) = tree {
                    let began = tree.summary.root.started_at.max(run.first).min(run.last);
                    page.offer((began, run.trace_id.clone()), tree.summary);
                }
            }
        }
        let (runs, next_page_token) = page.finish(|run| {
            run.root.weight() + run.agents.iter().map(|agent| agent.as_str().len() + 3).sum::<usize>()
        });
        Ok(RunList { runs, next_page_token, truncated })
    }

    pub(super) async fn decisions(&self, query: DecisionQuery) -> Result<DecisionPage, Error> {
        let mut page = Page::new(query.page_size, &query.page_token)?;
        let DecisionQuery { outcome, agent, .. } = query;
        let is_promising = |account: &Account| {
            agent.as_ref().is_none_or(|agent| deals_with(account, agent))
                && (outcome != Some(DecisionOutcome::Denied)
                    || account.edges.iter().any(|(edge, _)| edge.counts.denials > 0))
        };
        let (agents, truncated) = self.latest_agents(is_promising).await?;
        let wants_allowed = outcome.is_none_or(|outcome| outcome == DecisionOutcome::Allowed);
        let wants_refused = outcome != Some(DecisionOutcome::Allowed);
        for (kind, is_wanted) in [(Kind::Refused, wants_refused), (Kind::Allowed, wants_allowed)] {
            if !is_wanted {
                continue;
            }
            let offer = |_: &SpiffeId, (decision, at): Filed| {
                if self.is_kept(at)
                    && outcome.is_none_or(|outcome| decision.outcome == outcome)
                    && agent
                        .as_ref()
                        .is_none_or(|agent| [&decision.caller, &decision.callee].contains(&agent))
                {
                    // With the reporter, so that nobody displaces another's decision by taking its ID.
                    let id = format!("{} {}", decision.decision_id, decision.reporter());
                    page.offer((believed(decision.time, at), id), decision);
                }
            };
            self.read_each(kind, &agents, offer).await?;
        }
        let (decisions, next_page_token) = page.finish(|decision| decision.weight());
        Ok(DecisionPage { decisions, next_page_token, truncated })
    }

    /// The runs of `agent` or of all, and whether some agents were not read.
    async fn candidates(&self, agent: Option<&SpiffeId>) -> Result<(Vec<Candidate>, bool), Error> {
        // One agent's runs may have begun at others, so those are read too.
        let (mut agents, truncated) =
            self.latest_agents(|account| agent.is_none_or(|agent| deals_with(account, agent))).await?;
        agents.extend(agent.filter(|agent| !agents.contains(agent)).cloned());
        let (mut runs, now) = (HashMap::new(), Timestamp::now());
        let note = |reporter: &SpiffeId, stub: RunStub| {
            if stub.peer.is_some() && now < stub.expires_at {
                let (first, last) = stub.starts.unwrap_or((stub.first_seen, stub.first_seen));
                let run = runs.entry(stub.trace_id).or_insert((first, last, false));
                let is_wanted = run.2 || agent.is_none_or(|agent| agent == reporter);
                *run = (first.min(run.0), last.max(run.1), is_wanted);
            }
        };
        self.read_each(Kind::Runs, &agents, note).await?;
        let wanted = runs.into_iter().filter(|(_, (_, _, is_wanted))| *is_wanted);
        let candidates = wanted.map(|(trace_id, (first, last, _))| Candidate { trace_id, first, last });
        Ok((candidates.collect(), truncated && agent.is_none()))
    }

    async fn latest_agents(&self, fit: impl Fn(&Account) -> bool) -> Result<(Vec<SpiffeId>, bool), Error> {
        let (accounts, truncated) = Account::latest(&self.table, AGENTS_IN_LISTS, fit).await?;
        Ok((accounts.iter().map(|account| account.agent().clone()).collect(), truncated))
    }

    /// Shows `visit` each item of each agent's list.
    async fn read_each<T: DeserializeOwned>(
        &self,
        kind: Kind<'_>,
        agents: &[SpiffeId],
        mut visit: impl FnMut(&SpiffeId, T),
    ) -> Result<(), Error> {
        for some in agents.chunks(READS_AT_ONCE) {
            let reads: Vec<_> = some.iter().map(|agent| self.table.get::<Vec<T>>(kind.of(agent))).collect();
            for (agent, items) in some.iter().zip(try_join_all(reads).await?) {
                items.into_iter().flatten().for_each(|item| visit(agent, item));
            }
        }
        Ok(())
    }
}

fn deals_with(account: &Account, agent: &SpiffeId) -> bool {
    account.agent() == agent || account.edges.iter().any(|(edge, _)| edge.peer == *agent)
}

impl<T> Page<T> {
    fn new(size: Option<usize>, token: &str) -> Result<Self, Error> {
        let size = size.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&size) {
            return Err(Error::invalid_field("pageSize", format!("must be from 1 to {MAX_PAGE_SIZE}")));
        }
        let after = (token.split_once('.'))
            .and_then(|(time, id)| Some((Timestamp::from_unix_millis(time.parse().ok()?), id.to_owned())));
        if after.is_none() && !token.is_empty() {
            return Err(Error::invalid_field("pageToken", "is not one that this hub gave"));
        }
        Ok(Self { after, size, items: BTreeMap::new() })
    }

    fn is_after_token(&self, position: &Position) -> bool {
        self.after.as_ref().is_none_or(|after| position < after)
    }

    /// Whether the page is full of newer items.
    fn ends_before(&self, position: &Position) -> bool {
        self.items.len() > self.size && self.items.keys().next().is_some_and(|oldest| position < oldest)
    }

    fn offer(&mut self, position: Position, item: T) {
        if self.is_after_token(&position) {
            self.items.insert(position, item);
            if self.items.len() > self.size + 1 {
                self.items.pop_first();
            }
        }
    }

    /// The items and the next page's token.
    fn finish(mut self, weight: impl Fn(&T) -> usize) -> (Vec<T>, String) {
        let (mut items, mut token, mut bytes) = (Vec::new(), String::new(), 0);
        while items.len() < self.size && bytes < ANSWER_BYTES {
            let Some(((time, id), item)) = self.items.pop_last() else { break };
            token = format!("{}.{id}", time.unix_millis());
            bytes += weight(&item);
            items.push(item);
        }
        (items, if self.items.is_empty() { String::new() } else { token })
    }
}
