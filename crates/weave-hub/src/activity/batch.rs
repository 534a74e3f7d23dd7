//! The parameters of the one method that agents call.

use serde::{Deserialize, Serialize};
use weave_a2a::{Error, ErrorKind, Timestamp};
use weave_authz::Direction;
use weave_id::SpiffeId;

use super::{Counts, record::Entry};

pub(super) const REPORT_RECORDS: &str = "ReportRecords";
pub(super) const MAX_ENTRIES: usize = 500;
pub(super) const MAX_BYTES: usize = 256 << 10;
/// How many pairs of a peer and a direction are counted for one agent.
pub(super) const MAX_TALLIES: usize = 128;

/// What one instance of an agent has to say. It names no agent: that is who the certificate says.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Batch {
    pub(super) id: BatchId,
    pub(super) entries: Vec<Entry>,
    /// Counted apart from the entries, so that they stay right when entries are dropped.
    pub(super) tallies: Vec<Tally>,
    /// Entries lost since the last batch.
    pub(super) dropped: u64,
    /// Set while tasks wait for approval. It changes when they do.
    pub(super) approvals: Option<u32>,
    /// When the last of their requests expires.
    pub(super) approvals_until: Option<Timestamp>,
}

/// Tells a batch that is sent again from a new one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct BatchId {
    pub(super) instance: u32,
    pub(super) sequence: u64,
}

/// What happened between the reporter and one peer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) direction: Direction,
    pub(super) peer: SpiffeId,
    pub(super) counts: Counts,
}

impl Batch {
    /// Leaves only what `agent` may say, and counts the rest.
    pub(super) fn vet(&mut self, agent: &SpiffeId) -> Result<u64, Error> {
        let too_large = |what: String| Err(Error::new(ErrorKind::TooLarge, format!("a batch holds {what}")));
        let given = self.entries.len();
        if given > MAX_ENTRIES || self.tallies.len() > MAX_TALLIES {
            return too_large(format!("at most {MAX_ENTRIES} entries and {MAX_TALLIES} tallies"));
        }
        let entries = std::mem::take(&mut self.entries).into_iter();
        self.entries = entries.filter(|entry| entry.is_fit_from(agent)).map(Entry::clipped).collect();
        if self.entries.iter().map(Entry::weight).sum::<usize>() > MAX_BYTES {
            return too_large(format!("at most {MAX_BYTES} bytes of entries"));
        }
        Ok((given - self.entries.len()) as u64)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.tallies.is_empty() && self.dropped == 0
    }
}
