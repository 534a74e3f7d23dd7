//! Decisions that repeat all day and tell nothing new.

use std::{collections::HashMap, time::Duration};

use super::{Count, Entry, Kind, Period};
use crate::PolicyInput;

const PERIOD: Duration = Duration::from_secs(10 * 60);
/// Any further kind gets a record for each decision.
const MAX_KINDS: usize = 100_000;

#[derive(Default)]
pub(super) struct Routine {
    kinds: HashMap<Kind, Repeats>,
    period: Period,
}

#[derive(Default)]
struct Repeats {
    recorded: u32,
    counted: Option<Count>,
}

/// For a routine decision: how many of its kind get a record before the rest are counted.
pub(super) fn full_records(input: &PolicyInput, is_allowed: bool) -> Option<u32> {
    match input.operation() {
        _ if input.is_for_listing() => Some(10),
        _ if !is_allowed => None,
        "Heartbeat" | "WatchStanding" | "ReportRecords" | "WatchHub" => Some(1),
        // People ask these too, and a few are worth seeing one by one.
        "GetHealth" | "DiscoverAgents" | "ListApprovals" => Some(10),
        _ => None,
    }
}

impl Routine {
    /// False if the decision needs a record.
    pub(super) fn count(&mut self, kind: Kind, full_records: u32) -> bool {
        if self.kinds.len() >= MAX_KINDS && !self.kinds.contains_key(&kind) {
            return false;
        }
        let repeats = self.kinds.entry(kind).or_default();
        if repeats.recorded < full_records {
            repeats.recorded += 1;
            return false;
        }
        repeats.counted = Some(Count::after(repeats.counted));
        true
    }

    /// A kind that was not counted in a whole period is forgotten, and gets records again.
    pub(super) fn take(&mut self, is_early: bool) -> Vec<Entry> {
        let (mut entries, is_over) = (Vec::new(), self.period.end_after(PERIOD));
        if is_over || is_early {
            self.kinds.retain(|kind, repeats| {
                let counted = repeats.counted.take();
                entries.extend(counted.map(|count| Entry { kind: kind.clone(), count }));
                counted.is_some() || !is_over
            });
        }
        entries
    }
}
