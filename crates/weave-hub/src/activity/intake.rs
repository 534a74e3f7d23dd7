//! Takes agents' batches in, each within its own quota.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::future::try_join_all;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::time::Instant;
use weave_a2a::{Error, ErrorKind, Timestamp};
use weave_id::SpiffeId;

use super::{
    DecisionRecord,
    account::Account,
    batch::Batch,
    fair,
    part::Part,
    record::Entry,
    stub::{self, RunStub},
    table::{Change, Kind, RecordTable},
    watch,
};
use crate::RecordLimits;

/// How many decisions, and how many bytes of them, are listed for an agent: once allowed, once refused.
const DECISION_ROOM: (usize, usize) = (200, 96 << 10);
const WRITES_AT_ONCE: usize = 32;
const BATCHES_AT_ONCE: usize = 256;
const BUSY_PAUSE: Duration = Duration::from_millis(100);
/// Adding a line to a long run rewrites the run, so each this many bytes written cost one record more.
const BYTES_PER_RECORD: usize = 16 << 10;
const CENSUS_LIFETIME: Duration = Duration::from_secs(10);

pub(super) struct Intake {
    table: RecordTable,
    limits: RecordLimits,
    max_agents: usize,
    /// Whose batches this replica is storing now.
    busy: Mutex<HashSet<SpiffeId>>,
    /// How many accounts there are, and when they were last counted.
    census: tokio::sync::Mutex<Option<(usize, Instant)>>,
}

/// A decision, and when the hub took it in.
pub(super) type Filed = (DecisionRecord, Timestamp);

/// What came of storing a batch's runs.
#[derive(Default)]
struct Stored {
    /// How many entries had to make room.
    evicted: u64,
    /// How many bytes of parts were written.
    written: usize,
    /// Whether the agent now has an open task. Absent if the batch touched no run.
    has_open_task: Option<bool>,
}

/// An agent's right to have one batch stored.
struct Turn {
    intake: Arc<Intake>,
    agent: SpiffeId,
}

impl Intake {
    pub(super) fn new(table: RecordTable, limits: RecordLimits, max_agents: usize) -> Self {
        Self { table, limits, max_agents, busy: Mutex::default(), census: Default::default() }
    }

    pub(super) async fn take(self: &Arc<Self>, agent: &SpiffeId, mut batch: Batch) -> Result<(), Error> {
        let refused = batch.vet(agent)?;
        let turn = self.turn(agent)?;
        // Apart from the request, or an agent that hung up in time would keep the runs that it has to give up.
        let storing = tokio::spawn(async move { turn.intake.store(&turn.agent, &batch, refused).await });
        storing.await.map_err(Error::internal)?
    }

    fn turn(self: &Arc<Self>, agent: &SpiffeId) -> Result<Turn, Error> {
        let mut busy = self.busy.lock();
        if busy.len() >= BATCHES_AT_ONCE || !busy.insert(agent.clone()) {
            let refusal = Error::new(ErrorKind::RateLimited, "the hub is still storing an earlier batch");
            return Err(refusal.with_retry_after(BUSY_PAUSE));
        }
        Ok(Turn { intake: self.clone(), agent: agent.clone() })
    }

    /// Each step may be done twice, so an agent that gets an error sends the same batch again.
    async fn store(&self, agent: &SpiffeId, batch: &Batch, refused: u64) -> Result<(), Error> {
        if self.table.get::<IgnoredAny>(Kind::Account.of(agent)).await?.is_none() {
            self.count_newcomer().await?;
        }
        let admit = |account: &mut Account| {
            account.admit(batch, refused, &self.limits).map(|()| account.has_open_task)
        };
        let had_open_task = self.update_account(agent, admit).await?;
        let (Stored { evicted, written, has_open_task }, (), (), ()) = futures::try_join!(
            self.store_runs(agent, batch),
            self.store_decisions(agent, batch, false),
            self.store_decisions(agent, batch, true),
            watch::note_approvals(&self.table, agent, batch),
        )?;
        let has_open_task = has_open_task.unwrap_or(had_open_task);
        if evicted > 0 || written >= BYTES_PER_RECORD || has_open_task != had_open_task {
            let settle = |account: &mut Account| {
                account.has_open_task = has_open_task;
                account.dropped.evicted += evicted;
                account.charge(written / BYTES_PER_RECORD, &self.limits);
                Ok(())
            };
            self.update_account(agent, settle).await?;
        }
        if batch.is_empty() { Ok(()) } else { self.table.beat().await }
    }

    async fn count_newcomer(&self) -> Result<(), Error> {
        let mut census = self.census.lock().await;
        let (count, taken) = match *census {
            Some((count, taken)) if taken.elapsed() < CENSUS_LIFETIME => (count, taken),
            _ => {
                let mut count = 0;
                self.table.walk(Kind::Account, |_: IgnoredAny| count += 1).await?;
                (count, Instant::now())
            }
        };
        let has_room = count < self.max_agents;
        *census = Some((count + usize::from(has_room), taken));
        if has_room {
            return Ok(());
        }
        let message = format!("the hub keeps the records of {} agents, and has no room", self.max_agents);
        Err(Error::new(ErrorKind::RateLimited, message).with_retry_after(CENSUS_LIFETIME))
    }

    async fn update_account<T>(
        &self,
        agent: &SpiffeId,
        change: impl Fn(&mut Account) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let change = |account: Option<Account>| {
            let mut account = account.unwrap_or_else(|| Account::new(agent.clone()));
            let result = change(&mut account)?;
            let expiry = account.expiry(&self.limits);
            Ok((Change::Put(account, expiry), result))
        };
        self.table.update(Kind::Account.of(agent), change).await.map(|(result, _)| result)
    }

    async fn store_runs(&self, agent: &SpiffeId, batch: &Batch) -> Result<Stored, Error> {
        let mut runs = ByRun::new();
        for entry in &batch.entries {
            if let Some(trace_id) = entry.trace_id() {
                runs.entry(trace_id).or_default().push(entry);
            }
        }
        if runs.is_empty() {
            return Ok(Stored::default());
        }
        let now = Timestamp::now();
        let expiry = |has_open_task| now.after(self.limits.lifetime(has_open_task));
        // The list comes first, so that no part is written without being counted.
        let list = |stubs: Option<Vec<RunStub>>| {
            let mut stubs = listing(stubs.unwrap_or_default(), batch, &runs, &self.limits);
            let evicted = stub::make_room(&mut stubs, &self.limits);
            let open = stubs.iter().filter(|stub| stub.has_open_task());
            let open: HashSet<_> = open.map(|stub| stub.trace_id.clone()).collect();
            Ok((Change::Put(stubs, expiry(!open.is_empty())), (evicted, open)))
        };
        let ((evicted, open), _) = self.table.update(Kind::Runs.of(agent), list).await?;
        for stub in &evicted {
            runs.remove(stub.trace_id.as_str());
        }
        self.delete_parts(agent, evicted.iter().map(|stub| stub.trace_id.as_str()).collect()).await?;

        let mut written = 0;
        for some in Vec::from_iter(&runs).chunks(WRITES_AT_ONCE) {
            let mut writes = Vec::new();
            for &(&trace_id, entries) in some {
                let is_listed_as_open = open.contains(trace_id);
                writes.push(self.table.update(
                    Kind::Part { trace_id }.of(agent),
                    move |part: Option<Part>| {
                        let mut part = part.unwrap_or_else(|| Part::new(agent.clone()));
                        part.add(batch.id, entries);
                        // The list can be misled by a late record, and a part must not outlast its line there.
                        let expiry = expiry(is_listed_as_open && part.has_open_task());
                        Ok((Change::Put(part, expiry), ()))
                    },
                ));
            }
            written += try_join_all(writes).await?.iter().map(|((), bytes)| bytes).sum::<usize>();
        }

        // Another replica may have evicted a run between our listing it and our writing it.
        for stub in self.table.get::<Vec<RunStub>>(Kind::Runs.of(agent)).await?.unwrap_or_default() {
            runs.remove(stub.trace_id.as_str());
        }
        self.delete_parts(agent, runs.into_keys().collect()).await?;
        let evicted = evicted.iter().map(|stub| stub.entries).sum();
        Ok(Stored { evicted, written, has_open_task: Some(!open.is_empty()) })
    }

    async fn delete_parts(&self, agent: &SpiffeId, trace_ids: Vec<&str>) -> Result<(), Error> {
        for some in trace_ids.chunks(WRITES_AT_ONCE) {
            let deletions: Vec<_> =
                some.iter().map(|&trace_id| self.table.delete(Kind::Part { trace_id }.of(agent))).collect();
            try_join_all(deletions).await?;
        }
        Ok(())
    }

    /// Refusals have room of their own, so that ordinary traffic does not push them out.
    async fn store_decisions(&self, agent: &SpiffeId, batch: &Batch, refusals: bool) -> Result<(), Error> {
        let new: Vec<_> = (batch.entries.iter())
            .filter_map(|entry| match entry {
                Entry::Decision(decision) if decision.is_refusal() == refusals => Some(decision),
                _ => None,
            })
            .collect();
        if new.is_empty() {
            return Ok(());
        }
        let file = |filed: Option<Vec<Filed>>| {
            let (mut filed, now) = (filed.unwrap_or_default(), Timestamp::now());
            filed.retain(|(_, at)| now < at.after(self.limits.retention));
            for &decision in &new {
                match filed.iter_mut().find(|(known, _)| known.decision_id == decision.decision_id) {
                    Some((known, _)) if decision.answer.is_some() => known.clone_from(decision),
                    Some(_) => {}
                    None => filed.push((decision.clone(), now)),
                }
            }
            fair::evict(&mut filed, DECISION_ROOM, |(one, _)| one.peer().clone(), |(one, _)| one.weight());
            Ok((Change::Put(filed, now.after(self.limits.retention)), ()))
        };
        let kind = if refusals { Kind::Refused } else { Kind::Allowed };
        self.table.update(kind.of(agent), file).await.map(drop)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.intake.busy.lock().remove(&self.agent);
    }
}

type ByRun<'a> = BTreeMap<&'a str, Vec<&'a Entry>>;

/// `stubs` with the batch's runs at the end, in the order in which the batch first speaks of them.
fn listing(mut stubs: Vec<RunStub>, batch: &Batch, runs: &ByRun<'_>, limits: &RecordLimits) -> Vec<RunStub> {
    let (now, mut seen) = (Timestamp::now(), HashSet::new());
    stubs.retain(|stub| now < stub.expires_at);
    for trace_id in batch.entries.iter().filter_map(Entry::trace_id).filter(|id| seen.insert(*id)) {
        let known = stubs.iter().position(|stub| stub.trace_id == trace_id);
        let mut stub = known.map_or_else(|| RunStub::new(trace_id, now), |index| stubs.remove(index));
        stub.add(runs.get(trace_id).map_or(&[], Vec::as_slice), now, limits);
        stubs.push(stub);
    }
    stubs
}
