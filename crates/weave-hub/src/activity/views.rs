//! What operators read. Wherever an answer cannot hold everything, the agents take turns in filling it.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use weave_a2a::{Error, Timestamp};
use weave_authz::Direction;

use super::{
    Edge, EdgeList, RunTree,
    account::Account,
    fair::in_turns,
    part::Part,
    record::is_trace_id,
    table::{Kind, RecordTable},
    tree,
};

/// Well under what a client takes in one answer.
pub(super) const ANSWER_BYTES: usize = 2 << 20;
const AGENTS_IN_EDGES: usize = 2000;
const AGENTS_IN_A_RUN: usize = 128;

pub(super) struct Views {
    pub(super) table: RecordTable,
    pub(super) retention: Duration,
}

impl Views {
    pub(super) async fn edges(&self) -> Result<EdgeList, Error> {
        let (accounts, mut truncated) = Account::latest(&self.table, AGENTS_IN_EDGES, |_| true).await?;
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

    pub(super) async fn run(&self, trace_id: &str) -> Result<Option<RunTree>, Error> {
        let trace_id = &trace_id.to_ascii_lowercase();
        if !is_trace_id(trace_id) {
            return Err(Error::invalid_field("traceId", "must be 32 hex digits"));
        }
        let mut parts: Vec<Part> = self.table.list(Kind::Part { trace_id }, AGENTS_IN_A_RUN + 1).await?;
        let has_more = parts.len() > AGENTS_IN_A_RUN;
        parts.truncate(AGENTS_IN_A_RUN);
        let share = ANSWER_BYTES / parts.len().max(1);
        parts.iter_mut().for_each(|part| part.fit(share));
        Ok(tree::join(trace_id, parts).map(|run| RunTree { truncated: run.truncated || has_more, ..run }))
    }

    pub(super) fn is_kept(&self, since: Timestamp) -> bool {
        Timestamp::now() < since.after(self.retention)
    }
}
