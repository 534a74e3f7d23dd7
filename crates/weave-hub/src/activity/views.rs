//! What operators read. Wherever an answer cannot hold everything, the agents take turns in filling it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use futures::future::try_join_all;
use weave_a2a::{Error, Timestamp};
use weave_authz::Direction;
use weave_id::SpiffeId;

use super::{
    DecisionOutcome, DecisionPage, DecisionQuery, Edge, EdgeList, RunList, RunQuery, RunTree,
    account::Account,
    fair::in_turns,
    intake::{Filed, RunStub},
    part::Part,
    record::is_trace_id,
    shelf::{Kind, Shelf},
    tree,
};

/// Well under what a client takes in one answer.
const ANSWER_BYTES: usize = 2 << 20;
const AGENTS_IN_EDGES: usize = 2000;
const AGENTS_IN_LISTS: usize = 200;
const AGENTS_IN_A_RUN: usize = 128;
const READS_AT_ONCE: usize = 8;
const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 200;

pub(super) struct Views {
    pub(super) shelf: Shelf,
    pub(super) retention: Duration,
}

/// A place in a list as it was at some moment, so that what comes in later does not shift the pages.
struct Paging {
    until: Option<Timestamp>,
    skip: usize,
    size: usize,
}

impl Views {
    pub(super) async fn edges(&self) -> Result<EdgeList, Error> {
        let (accounts, mut truncated) = Account::latest(&self.shelf, AGENTS_IN_EDGES, |_| true).await?;
        let (mut dropped, mut lists, mut bytes) = (Vec::new(), Vec::new(), 0);
        for Account { dropped: lost, edges, .. } in accounts {
            let live = edges.into_iter().rev().filter(|(_, seen)| self.is_kept(*seen));
            lists.push(live.map(|(tally, seen)| (lost.agent.clone(), tally, seen)).collect());
            if [lost.at_agent, lost.evicted, lost.refused] != [0; 3] && bytes < ANSWER_BYTES / 4 {
                bytes += 128 + lost.agent.as_str().len();
                dropped.push(lost);
            }
        }
        let mut edges = BTreeMap::new();
        for (agent, tally, last_seen) in in_turns(lists, |(_, _, seen)| Reverse(*seen)) {
            let is_callee = tally.direction == Direction::Inbound;
            let ends = if is_callee { (tally.peer, agent) } else { (agent, tally.peer) };
            if !edges.contains_key(&ends) {
                bytes += 400 + ends.0.as_str().len() + ends.1.as_str().len();
                if bytes > ANSWER_BYTES {
                    truncated = true;
                    continue;
                }
            }
            let edge = edges.entry(ends).or_insert_with_key(|(caller, callee)| Edge {
                caller: caller.clone(),
                callee: callee.clone(),
                calls: 0,
                failures: 0,
                denials: 0,
                last_seen,
                by_caller: None,
                by_callee: None,
            });
            edge.calls = edge.calls.max(tally.counts.calls);
            edge.failures = edge.failures.max(tally.counts.failures);
            edge.denials = edge.denials.saturating_add(tally.counts.denials);
            edge.last_seen = edge.last_seen.max(last_seen);
            *(if is_callee { &mut edge.by_callee } else { &mut edge.by_caller }) = Some(tally.counts);
        }
        dropped.sort_by(|one, other| one.agent.cmp(&other.agent));
        Ok(EdgeList { edges: edges.into_values().collect(), dropped, truncated })
    }

    pub(super) async fn runs(&self, query: RunQuery) -> Result<RunList, Error> {
        let mut paging = Paging::new(query.page_size, &query.page_token)?;
        let agents = match query.agent {
            Some(agent) => vec![agent],
            None => self.latest_agents(|_| true).await?,
        };
        let (mut lists, now) = (self.read_each::<RunStub>(Kind::Runs, &agents).await?, Timestamp::now());
        let until = paging.pin(lists.iter().flatten().map(|stub| stub.first_seen));
        for stubs in &mut lists {
            stubs.retain(|stub| stub.peer.is_some() && stub.first_seen <= until && now < stub.expires_at);
            stubs.sort_by_cached_key(|stub| (Reverse(stub.first_seen), stub.trace_id.clone()));
        }
        let mut stubs = in_turns(lists, |stub| (Reverse(stub.first_seen), stub.trace_id.clone()));
        let mut seen = HashSet::new();
        stubs.retain(|stub| seen.insert(stub.trace_id.clone()));

        let (mut runs, mut taken, mut bytes) = (Vec::new(), 0, 0);
        for some in paging.page(&stubs).chunks(READS_AT_ONCE) {
            let reads: Vec<_> = some.iter().map(|stub| self.run(&stub.trace_id)).collect();
            for run in try_join_all(reads).await? {
                if bytes < ANSWER_BYTES {
                    taken += 1;
                    let Some(RunTree { summary, .. }) = run else { continue };
                    let agents = summary.agents.iter().map(|agent| agent.as_str().len() + 3);
                    bytes += summary.root.weight() + agents.sum::<usize>();
                    runs.push(summary);
                }
            }
        }
        runs.sort_by_key(|run| Reverse(run.root.started_at));
        Ok(RunList { runs, next_page_token: paging.token_after(taken, stubs.len()) })
    }

    pub(super) async fn run(&self, trace_id: &str) -> Result<Option<RunTree>, Error> {
        if !is_trace_id(trace_id) {
            return Err(Error::invalid_field("traceId", "must be 32 lower-case hex digits"));
        }
        let mut parts: Vec<Part> = self.shelf.list(Kind::Part { trace_id }, AGENTS_IN_A_RUN + 1).await?;
        let has_more = parts.len() > AGENTS_IN_A_RUN;
        parts.truncate(AGENTS_IN_A_RUN);
        let share = ANSWER_BYTES / parts.len().max(1);
        parts.iter_mut().for_each(|part| part.fit(share));
        Ok(tree::join(trace_id, parts).map(|run| RunTree { truncated: run.truncated || has_more, ..run }))
    }

    pub(super) async fn decisions(&self, query: DecisionQuery) -> Result<DecisionPage, Error> {
        let mut paging = Paging::new(query.page_size, &query.page_token)?;
        let DecisionQuery { outcome, agent, .. } = query;
        let wants_allowed = outcome.is_none_or(|outcome| outcome == DecisionOutcome::Allowed);
        let wants_refused = outcome != Some(DecisionOutcome::Allowed);
        let is_promising = |account: &Account| {
            let knows = |agent: &weave_id::SpiffeId| {
                account.agent() == agent || account.edges.iter().any(|(edge, _)| edge.peer == *agent)
            };
            agent.as_ref().is_none_or(knows)
                && (wants_allowed || account.edges.iter().any(|(edge, _)| edge.counts.denials > 0))
        };
        let agents = self.latest_agents(is_promising).await?;
        let mut lists: Vec<Vec<Filed>> = Vec::new();
        for (kind, is_wanted) in [(Kind::Refused, wants_refused), (Kind::Allowed, wants_allowed)] {
            if is_wanted {
                lists.extend(self.read_each(kind, &agents).await?);
            }
        }
        let until = paging.pin(lists.iter().flatten().map(|(_, at)| *at));
        for filed in &mut lists {
            filed.retain(|(decision, at)| {
                *at <= until
                    && self.is_kept(*at)
                    && outcome.is_none_or(|outcome| decision.outcome == outcome)
                    && agent
                        .as_ref()
                        .is_none_or(|agent| [&decision.caller, &decision.callee].contains(&agent))
            });
            filed.reverse();
        }
        let all = in_turns(lists, |(decision, at)| (Reverse(*at), decision.decision_id.clone()));
        let mut decisions: Vec<_> = paging.page(&all).iter().map(|(decision, _)| decision.clone()).collect();
        decisions.sort_by_key(|decision| Reverse(decision.time));
        Ok(DecisionPage { next_page_token: paging.token_after(decisions.len(), all.len()), decisions })
    }

    async fn latest_agents(&self, fit: impl Fn(&Account) -> bool) -> Result<Vec<SpiffeId>, Error> {
        let (accounts, _) = Account::latest(&self.shelf, AGENTS_IN_LISTS, fit).await?;
        Ok(accounts.iter().map(|account| account.agent().clone()).collect())
    }

    async fn read_each<T: serde::de::DeserializeOwned>(
        &self,
        kind: Kind<'_>,
        agents: &[SpiffeId],
    ) -> Result<Vec<Vec<T>>, Error> {
        let mut lists = Vec::new();
        for some in agents.chunks(READS_AT_ONCE) {
            let reads: Vec<_> = some.iter().map(|agent| self.shelf.get::<Vec<T>>(kind.of(agent))).collect();
            lists.extend(try_join_all(reads).await?.into_iter().flatten());
        }
        Ok(lists)
    }

    fn is_kept(&self, since: Timestamp) -> bool {
        Timestamp::now() < since.after(self.retention)
    }
}

impl Paging {
    fn new(size: Option<usize>, token: &str) -> Result<Self, Error> {
        let size = size.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&size) {
            return Err(Error::invalid_field("pageSize", format!("must be from 1 to {MAX_PAGE_SIZE}")));
        }
        if token.is_empty() {
            return Ok(Self { until: None, skip: 0, size });
        }
        let (until, skip) = (token.split_once('.'))
            .and_then(|(until, skip)| until.parse().ok().zip(skip.parse().ok()))
            .ok_or_else(|| Error::invalid_field("pageToken", "is not one that this hub gave"))?;
        Ok(Self { until: Some(Timestamp::from_unix_millis(until)), skip, size })
    }

    /// The moment of the list: for a first page, that of its newest item.
    fn pin(&mut self, times: impl Iterator<Item = Timestamp>) -> Timestamp {
        *self.until.get_or_insert_with(|| times.max().unwrap_or_default())
    }

    fn page<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        let rest = all.get(self.skip..).unwrap_or_default();
        rest.get(..self.size).unwrap_or(rest)
    }

    fn token_after(&self, taken: usize, total: usize) -> String {
        let next = self.skip.saturating_add(taken);
        let until = self.until.filter(|_| next < total);
        until.map(|until| format!("{}.{next}", until.unix_millis())).unwrap_or_default()
    }
}
