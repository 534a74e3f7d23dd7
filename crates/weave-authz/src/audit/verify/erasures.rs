//! Holds erased payloads against the records that excuse them.

use std::collections::BTreeMap;

use super::{AuditFaultKind::*, AuditPlace, AuditReport, chain::Chain};
use crate::audit::payload::State;

/// A chain's index, and a `seq` in it.
pub(super) type Record = (usize, u64);

#[derive(Default)]
pub(super) struct Erasures {
    /// The records whose payload is marked as erased.
    marked: BTreeMap<Record, (AuditPlace, State)>,
    /// For each record that an erasure lists, those erasures.
    listed: BTreeMap<Record, Vec<Record>>,
}

impl Erasures {
    pub(super) fn take_payload(
        &mut self,
        record: Record,
        state: State,
        place: &AuditPlace,
        report: &mut AuditReport,
    ) {
        match state {
            State::Kept => {}
            State::Edited => {
                let what = "edited, since its payload does not fit its commitment";
                report.fault(Edited, place, Some((record.1, record.1)), what);
            }
            State::Marked | State::Erased => drop(self.marked.insert(record, (place.clone(), state))),
        }
    }

    pub(super) fn take_erasure(&mut self, erasure: Record, chain: usize, records: Vec<u64>) {
        records.into_iter().for_each(|seq| self.listed.entry((chain, seq)).or_default().push(erasure));
    }

    /// Anyone who can write the file can blank a payload and append a record, so the record must be signed.
    pub(super) fn finish(mut self, chains: &[Chain], may_be_unexcused: bool, report: &mut AuditReport) {
        let is_signed =
            |erasures: Vec<Record>| erasures.iter().any(|(chain, seq)| chains[*chain].is_covered(*seq));
        for (record, (place, state)) in self.marked {
            report.erased += u64::from(state == State::Erased);
            report.unfinished_erasures += u64::from(state == State::Marked);
            if !self.listed.remove(&record).is_some_and(is_signed) && !may_be_unexcused {
                let what = "its payload is erased, and no signed record says so";
                report.fault(Erased, &place, Some((record.1, record.1)), what);
            }
        }
        let kept = self.listed.into_iter().filter(|((chain, seq), _)| chains[*chain].has(*seq));
        report.unfinished_erasures += kept.count() as u64;
    }
}
