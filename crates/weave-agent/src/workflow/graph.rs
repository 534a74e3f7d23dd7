//! The checks that need only the graph.

use std::collections::{BTreeMap, BTreeSet};

use super::{Node, Workflow, WorkflowError};

const MAX_NODES: usize = 256;
const MAX_CONCURRENCY: usize = 64;
const MAX_RETRIES: u32 = 10;

pub(super) fn validate(Workflow { nodes, concurrency }: &Workflow) -> Result<(), WorkflowError> {
    if nodes.len() > MAX_NODES {
        return Err(WorkflowError::Limit(format!("at most {MAX_NODES} nodes")));
    }
    if !(1..=MAX_CONCURRENCY).contains(concurrency) {
        return Err(WorkflowError::Limit(format!("a concurrency from 1 to {MAX_CONCURRENCY}")));
    }
    let mut by_name = BTreeMap::new();
    for node in nodes {
        if node.retries > MAX_RETRIES {
            return Err(WorkflowError::Limit(format!(
                "at most {MAX_RETRIES} retries of node {:?}",
                node.name
            )));
        }
        if by_name.insert(node.name.as_str(), node).is_some() {
            return Err(WorkflowError::DuplicateNode(node.name.clone()));
        }
    }
    for node in nodes {
        if let Some(missing) = node.after.iter().find(|name| !by_name.contains_key(name.as_str())) {
            return Err(WorkflowError::UnknownNode { node: node.name.clone(), missing: missing.clone() });
        }
    }
    let mut cleared = BTreeSet::new();
    by_name.keys().try_for_each(|name| visit(name, &by_name, &mut Vec::new(), &mut cleared))
}

/// A depth-first search for a cycle, no deeper than there are nodes.
fn visit<'a>(
    name: &'a str,
    nodes: &BTreeMap<&'a str, &'a Node>,
    path: &mut Vec<&'a str>,
    cleared: &mut BTreeSet<&'a str>,
) -> Result<(), WorkflowError> {
    if let Some(start) = path.iter().position(|earlier| *earlier == name) {
        return Err(WorkflowError::Cycle(path.drain(start..).chain([name]).map(str::to_owned).collect()));
    }
    if !cleared.contains(name) {
        path.push(name);
        nodes[name].after.iter().try_for_each(|earlier| visit(earlier, nodes, path, cleared))?;
        cleared.extend(path.pop());
    }
    Ok(())
}
