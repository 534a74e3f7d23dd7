//! What the hub keeps count of for one agent: its rate, its edges and its losses.

use std::{cmp::Reverse, time::Duration};

use serde::{Deserialize, Serialize};
use weave_a2a::{Error, ErrorKind, Timestamp};
use weave_id::SpiffeId;

use super::{
    Dropped,
    batch::{Batch, BatchId, MAX_TALLIES, Tally},
    table::{Kind, RecordTable},
};
use crate::RecordLimits;

/// How far ahead of its rate an agent may get.
const BURST: Duration = Duration::from_secs(10);
/// A batch costs this many records at the least, since each takes a few writes.
const BATCH_COST: usize = 25;
const REMEMBERED_INSTANCES: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) struct Account {
    pub(super) dropped: Dropped,
    /// The one heard of last comes last.
    pub(super) edges: Vec<(Tally, Timestamp)>,
    /// Whether one of its runs has an open task. Such a run outlasts the retention, and is listed by way of this account.
    #[serde(default)]
    pub(super) has_open_task: bool,
    last_seen: Timestamp,
    /// When it will have used no more than its rate.
    paid_until: Timestamp,
    last_batches: Vec<BatchId>,
}

impl Account {
    pub(super) fn new(agent: SpiffeId) -> Self {
        Self {
            dropped: Dropped { agent, at_agent: 0, evicted: 0, refused: 0 },
            edges: Vec::new(),
            has_open_task: false,
            last_seen: Timestamp::default(),
            paid_until: Timestamp::default(),
            last_batches: Vec::new(),
        }
    }

    /// Up to `limit` accounts, first those that `fit` and then those heard of last, and whether more fit.
    pub(super) async fn latest(
        table: &RecordTable,
        limit: usize,
        fit: impl Fn(&Self) -> bool,
    ) -> Result<(Vec<Self>, bool), Error> {
        let (mut latest, mut count) = (Vec::new(), 0);
        let cut = |accounts: &mut Vec<Self>| {
            accounts.sort_by_cached_key(|account| Reverse((fit(account), account.last_seen)));
            accounts.truncate(limit);
        };
        let visit = |account: Self| {
            count += usize::from(fit(&account));
            latest.push(account);
            if latest.len() >= 2 * limit {
                cut(&mut latest);
            }
        };
        table.walk(Kind::Account, visit).await?;
        cut(&mut latest);
        Ok((latest, count > limit))
    }

    pub(super) fn agent(&self) -> &SpiffeId {
        &self.dropped.agent
    }

    /// Charges for a batch, and counts what it says unless it was sent before.
    pub(super) fn admit(&mut self, batch: &Batch, refused: u64, limits: &RecordLimits) -> Result<(), Error> {
        let wait = self.paid_until.remaining().saturating_sub(BURST);
        if !wait.is_zero() {
            let message = format!("an agent may report {} records a second", limits.per_second);
            return Err(Error::new(ErrorKind::RateLimited, message).with_retry_after(wait));
        }
        self.charge(batch.entries.len().max(BATCH_COST), limits);
        let now = Timestamp::now();
        self.last_seen = now;
        if self.last_batches.contains(&batch.id) {
            return Ok(());
        }
        self.last_batches.retain(|last| last.instance != batch.id.instance);
        self.last_batches.push(batch.id);
        keep_last(&mut self.last_batches, REMEMBERED_INSTANCES);

        self.dropped.at_agent = self.dropped.at_agent.saturating_add(batch.dropped);
        self.dropped.refused += refused;
        self.edges.retain(|(_, seen)| now < seen.after(limits.retention));
        for tally in &batch.tallies {
            let mut tally = tally.clone();
            let is_same = |known: &Tally| known.direction == tally.direction && known.peer == tally.peer;
            if let Some(index) = self.edges.iter().position(|(known, _)| is_same(known)) {
                tally.counts.add(self.edges.remove(index).0.counts);
            }
            self.edges.push((tally, now));
        }
        keep_last(&mut self.edges, MAX_TALLIES);
        Ok(())
    }

    pub(super) fn charge(&mut self, records: usize, limits: &RecordLimits) {
        let cost = Duration::from_secs(records as u64) / limits.per_second;
        self.paid_until = self.paid_until.max(Timestamp::now()).after(cost);
    }

    /// It outlasts its debt, or a short retention would lift the limit on rate.
    pub(super) fn expiry(&self, limits: &RecordLimits) -> Timestamp {
        self.last_seen.after(limits.lifetime(self.has_open_task)).max(self.paid_until)
    }
}

pub(super) fn keep_last<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
}
