//! Joins the agents' parts of a run into one tree, believing each only about itself.

use std::collections::{BTreeSet, HashMap, HashSet};

use weave_a2a::Timestamp;
use weave_authz::Direction;
use weave_id::SpiffeId;

use super::{
    CallRecord, CallState, DecisionOutcome, DecisionRecord, Person, RunNode, RunSummary, RunTree,
    part::Part,
    record::{Entry, distinct, is_send},
};

/// `None` if no part holds a call.
pub(super) fn join(trace_id: &str, parts: Vec<Part>) -> Option<RunTree> {
    let truncated = parts.iter().any(|part| part.truncated);
    let first_seen: HashMap<_, _> = parts.iter().map(|part| (part.agent.clone(), part.first_seen)).collect();
    let (mut nodes, mut decisions) = (Vec::new(), Vec::new());
    for part in parts {
        nodes.extend(nodes_of(part, &mut decisions));
    }
    decisions.sort_by_key(|decision| decision.time);
    nodes.sort_by_key(|node| node.call.started_at);
    let mut nodes = depth_first(nodes);
    follow_callees(&mut nodes);

    let top = root_of(&nodes, &first_seen)?;
    let root = top.call.clone();
    let waits = nodes.iter().any(|node| node.call.state == CallState::AwaitingApproval);
    let all_decisions = nodes.iter().flat_map(|node| &node.decisions).chain(&decisions);
    let summary = RunSummary {
        trace_id: trace_id.into(),
        state: if waits && !root.state.has_ended() { CallState::AwaitingApproval } else { root.state },
        root,
        user: person_of(top),
        agents: BTreeSet::from_iter(first_seen.into_keys()).into_iter().collect(),
        calls: nodes.iter().filter(|node| node.depth == 0 || !is_inbound(node)).count(),
        denials: all_decisions.filter(|decision| decision.outcome == DecisionOutcome::Denied).count(),
        approvals: distinct(nodes.iter().flat_map(|node| &node.call.approvals)),
    };
    Some(RunTree { summary, nodes, decisions, truncated })
}

/// One agent's calls with its own decisions and logs. Decisions that fit none of them go to `loose`.
fn nodes_of(part: Part, loose: &mut Vec<DecisionRecord>) -> Vec<RunNode> {
    let (mut nodes, mut decisions, mut logs) = (Vec::new(), Vec::new(), Vec::new());
    for entry in part.entries {
        match entry {
            Entry::Call(call) => {
                let reporter = part.agent.clone();
                nodes.push(RunNode { depth: 0, reporter, call, decisions: Vec::new(), logs: Vec::new() });
            }
            Entry::Decision(decision) => decisions.push(decision),
            Entry::Log(line) => logs.push(line),
        }
    }
    let task = |nodes: &[RunNode], id: &str| {
        nodes.iter().position(|node| is_inbound(node) && node.call.task_id.as_deref() == Some(id))
    };
    decisions.sort_by_key(|decision| decision.time);
    for decision in decisions {
        let by_span = decision.span_id.as_ref().and_then(|span| {
            let fits =
                |call: &CallRecord| call.span_id == *span || call.request_span_id.as_ref() == Some(span);
            nodes.iter().position(|node| fits(&node.call))
        });
        match by_span.or_else(|| task(&nodes, decision.task_id.as_deref()?)) {
            Some(index) => nodes[index].decisions.push(decision),
            None => loose.push(decision),
        }
    }
    logs.sort_by_key(|line| line.time);
    for line in logs {
        if let Some(index) = task(&nodes, &line.task_id) {
            nodes[index].logs.push(line);
        }
    }
    nodes
}

fn depth_first(nodes: Vec<RunNode>) -> Vec<RunNode> {
    let by_span: HashMap<_, _> =
        nodes.iter().enumerate().map(|(index, node)| ((&node.reporter, &node.call.span_id), index)).collect();
    let (mut roots, mut children) = (Vec::new(), vec![Vec::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        // Either way the parent is the caller's record: its call, or its task that made the call. So a task
        // hangs under a call only if both ends name each other.
        let parent = (node.call.parent_span_id.as_ref())
            .and_then(|span| by_span.get(&(&node.call.caller, span)).copied())
            .filter(|&parent| is_inbound(&nodes[parent]) != is_inbound(node))
            .filter(|&parent| !is_inbound(node) || nodes[parent].call.callee == node.reporter);
        parent.map_or(&mut roots, |parent| &mut children[parent]).push(index);
    }
    let count = nodes.len();
    let (mut unplaced, mut placed) = (Vec::from_iter(nodes.into_iter().map(Some)), Vec::new());
    // What no root leads to is in a circle, and is shown all the same.
    for root in roots.into_iter().chain(0..count) {
        let mut stack = vec![(root, 0)];
        while let Some((index, depth)) = stack.pop() {
            if let Some(node) = unplaced[index].take() {
                placed.push(RunNode { depth, ..node });
                stack.extend(children[index].iter().rev().map(|&child| (child, depth + 1)));
            }
        }
    }
    placed
}

/// A caller that stopped listening does not know how its call went on, so there the callee's word stands.
fn follow_callees(nodes: &mut [RunNode]) {
    for index in 1..nodes.len() {
        let (before, after) = nodes.split_at_mut(index);
        if let (Some((call, earlier)), Some(task)) = (before.split_last_mut(), after.first())
            && task.depth > call.depth
            && !is_inbound(call)
            && (call.call.state == CallState::Waiting || has_outlived_its_task(call, earlier))
        {
            (call.call.state, call.call.ended_at) = (task.call.state, task.call.ended_at);
            call.call.open_at = task.call.open_at;
        }
    }
}

/// A caller that was killed during a call never reports its end.
fn has_outlived_its_task(call: &RunNode, earlier: &[RunNode]) -> bool {
    call.call.state == CallState::Running
        && earlier
            .iter()
            .rfind(|node| node.depth < call.depth)
            .is_some_and(|task| task.call.state.has_ended())
}

/// Anyone who knows a trace's ID can add a root of any age to it, so the reporters' clocks decide last.
fn root_of<'a>(nodes: &'a [RunNode], first_seen: &HashMap<SpiffeId, Timestamp>) -> Option<&'a RunNode> {
    let trees = nodes.chunk_by(|_, next| next.depth > 0);
    let ranked = trees.filter_map(|tree| {
        let (root, agents) = (tree.first()?, tree.iter().map(|node| &node.reporter).collect::<HashSet<_>>());
        Some(((std::cmp::Reverse(agents.len()), first_seen.get(&root.reporter)), root))
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, root)| root)
}

/// The root's word alone, so that an agent further down cannot put a run in somebody's name. The decision on the
/// message comes first, as it knows more than the task does.
fn person_of(root: &RunNode) -> Option<Person> {
    let sends = root.decisions.iter().filter(|decision| is_send(&decision.operation));
    sends.filter_map(|decision| decision.user.as_ref()).chain(&root.call.user).next().cloned()
}

fn is_inbound(node: &RunNode) -> bool {
    node.call.direction == Direction::Inbound
}
