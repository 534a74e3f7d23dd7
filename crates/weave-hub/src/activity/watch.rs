//! Tells an operator when something has changed, and who has a task that waits for approval.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{sync::watch, time::Instant};
use weave_a2a::{Error, Timestamp};
use weave_id::SpiffeId;

use super::{
    HubChanges,
    account::keep_last,
    batch::Batch,
    table::{Change, Kind, RecordTable},
};

/// Well under the idle timeouts of load balancers.
pub(super) const WAIT: Duration = Duration::from_secs(20);
/// How often an instance says again that tasks are waiting.
pub(super) const APPROVALS_RENEWAL: Duration = Duration::from_secs(20);
/// No request is open for longer.
pub(super) const LONGEST_APPROVAL: Duration = Duration::from_secs(366 * 24 * 60 * 60);
/// Replicas hear of each other only through the store.
const POLL: Duration = Duration::from_millis(250);
const MAX_AGENTS: usize = 1000;
const MAX_INSTANCES: usize = 64;

/// The instances of one agent that have tasks waiting.
#[derive(Serialize, Deserialize)]
struct Waiting {
    agent: SpiffeId,
    instances: Vec<Instance>,
}

#[derive(Serialize, Deserialize)]
struct Instance {
    id: u32,
    approvals: u32,
    /// When it counts as silent.
    until: Timestamp,
}

/// The agent's latest word stands until its requests expire, since they stay open while it is stopped. The word
/// of any other instance stands only while that instance renews it.
pub(super) async fn note_approvals(
    table: &RecordTable,
    agent: &SpiffeId,
    batch: &Batch,
) -> Result<(), Error> {
    let note = |waiting: Option<Waiting>| {
        let (now, id) = (Timestamp::now(), batch.id.instance);
        let mut instances = waiting.map(|waiting| waiting.instances).unwrap_or_default();
        if batch.approvals.is_none() && instances.is_empty() {
            return Ok((Change::Keep, ()));
        }
        instances.retain(|instance| instance.id != id && now < instance.until);
        let until = now.after(3 * APPROVALS_RENEWAL);
        instances.extend(batch.approvals.map(|approvals| Instance { id, approvals, until }));
        keep_last(&mut instances, MAX_INSTANCES);
        // So that a mere renewal does not look like a change.
        instances.sort_by_key(|instance| instance.id);
        let open_until =
            batch.approvals.and(batch.approvals_until).map(|at| at.min(now.after(LONGEST_APPROVAL)));
        Ok(match instances.iter().map(|instance| instance.until).chain(open_until).max() {
            Some(until) => (Change::Put(Waiting { agent: agent.clone(), instances }, until), ()),
            None => (Change::Delete, ()),
        })
    };
    table.update(Kind::Approvals.of(agent), note).await.map(drop)
}

/// Waits for the hub to differ from `cursor`. An empty one differs at once.
pub(super) async fn changes(
    table: &RecordTable,
    agents: &watch::Receiver<u64>,
    cursor: &str,
) -> Result<HubChanges, Error> {
    let deadline = Instant::now() + WAIT;
    loop {
        // Also before the first look, so that a busy hub does not keep its watchers spinning.
        if !cursor.is_empty() {
            tokio::time::sleep(POLL).await;
        }
        let mut waiting: Vec<Waiting> = table.list(Kind::Approvals, MAX_AGENTS + 1).await?;
        let truncated = waiting.len() > MAX_AGENTS;
        waiting.truncate(MAX_AGENTS);
        let marks: Vec<_> = (waiting.iter())
            .flat_map(|one| one.instances.iter().map(|instance| json!([one.agent, instance.approvals])))
            .collect();
        let pulse = table.pulse().await?;
        let now = [agents.borrow().to_string(), pulse.to_string(), weave_tasks::fingerprint(&marks.into())];
        let mut before = cursor.split('.');
        let changed = now.each_ref().map(|part| before.next() != Some(part.as_str()));
        if changed.contains(&true) || Instant::now() >= deadline {
            let mut awaiting_approval: Vec<_> = waiting.into_iter().map(|one| one.agent).collect();
            awaiting_approval.sort();
            let [agents, activity, approvals] = changed;
            return Ok(HubChanges {
                agents,
                activity,
                approvals,
                awaiting_approval,
                truncated,
                cursor: now.join("."),
            });
        }
    }
}
