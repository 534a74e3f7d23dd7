//! The lists of runs and of decisions, newest first across all pages.

use std::collections::{BTreeMap, HashMap};

use futures::future::try_join_all;
use serde::de::DeserializeOwned;
use weave_a2a::{Error, Timestamp};
use weave_id::SpiffeId;

use super::{
    DecisionOutcome, DecisionPage, DecisionQuery, RunList, RunQuery,
    account::Account,
    intake::Filed,
    record::{believed, weigh_person},
    search::{Met, Search},
    stub::RunStub,
    table::Kind,
    views::{ANSWER_BYTES, Views},
};

const AGENTS_IN_LISTS: usize = 200;
const READS_AT_ONCE: usize = 8;
const RUNS_READ_FOR_A_PAGE: usize = 4096;
const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 200;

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

/// What the agents' lists say of one run.
#[derive(Default)]
struct Listed {
    /// When the first and the last of its calls began. Absent if it has no call.
    starts: Option<(Timestamp, Timestamp)>,
    has_wanted_agent: bool,
    met: Met,
}

impl Views {
    /// Only a whole run tells which call is its root, so runs are read until no other can belong on the page.
    pub(super) async fn runs(&self, query: RunQuery) -> Result<RunList, Error> {
        let mut page = Page::new(query.page_size, &query.page_token)?;
        let search = Search::new(&query)?;
        let (mut candidates, mut truncated) = self.candidates(&query, &search).await?;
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
                    if search.fits(&tree, began) {
                        page.offer((began, run.trace_id.clone()), tree.summary);
                    }
                }
            }
        }
        let (runs, next_page_token) = page.finish(|run| {
            run.root.weight()
                + weigh_person(run.user.as_ref())
                + run.agents.iter().map(|agent| agent.as_str().len() + 3).sum::<usize>()
        });
        Ok(RunList { runs, next_page_token, truncated })
    }

    pub(super) async fn decisions(&self, query: DecisionQuery) -> Result<DecisionPage, Error> {
        let mut page = Page::new(query.page_size, &query.page_token)?;
        let DecisionQuery { outcome, agent, caller, callee, .. } = query;
        let is_promising = |account: &Account| {
            agent.iter().chain(&caller).chain(&callee).all(|agent| deals_with(account, agent))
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
                    && caller.as_ref().is_none_or(|caller| decision.caller == *caller)
                    && callee.as_ref().is_none_or(|callee| decision.callee == *callee)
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

    /// The runs that may fit, and whether some agents were not read.
    async fn candidates(
        &self,
        query: &RunQuery,
        search: &Search<'_>,
    ) -> Result<(Vec<Candidate>, bool), Error> {
        let agent = query.agent.as_ref();
        let named: Vec<_> = agent.into_iter().chain(&query.caller).chain(&query.callee).collect();
        // One agent's runs may have begun at others, so those are read too.
        let is_promising =
            |account: &Account| named.is_empty() || named.iter().any(|agent| deals_with(account, agent));
        let (mut agents, truncated) = self.latest_agents(is_promising).await?;
        for &agent in &named {
            agents.extend((!agents.contains(agent)).then(|| agent.clone()));
        }
        let (mut runs, now) = (HashMap::<String, Listed>::new(), Timestamp::now());
        let note = |reporter: &SpiffeId, stub: RunStub| {
            if now >= stub.expires_at {
                return;
            }
            let run = runs.entry(stub.trace_id.clone()).or_default();
            search.note(&stub, &mut run.met);
            if stub.peer.is_some() {
                let (first, last) = stub.starts.unwrap_or((stub.first_seen, stub.first_seen));
                let known = run.starts.unwrap_or((first, last));
                run.starts = Some((first.min(known.0), last.max(known.1)));
                run.has_wanted_agent |= agent.is_none_or(|agent| agent == reporter);
            }
        };
        self.read_each(Kind::Runs, &agents, note).await?;
        let candidates = runs.into_iter().filter_map(|(trace_id, run)| {
            let (first, last) = run.starts?;
            (run.has_wanted_agent && search.may_fit(run.met, first, last)).then_some(Candidate {
                trace_id,
                first,
                last,
            })
        });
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
