//! Follows one chain through the records that claim to be part of it.

use std::collections::{BTreeMap, HashSet};

use super::{AuditFaultKind::*, AuditPlace, AuditReport};
use crate::audit::{
    checkpoint::Claims,
    link::{Hash, Link},
};

/// A checkpoint that comes later than this many uncovered records after its run covers nothing.
const MAX_UNCOVERED_HASHES: usize = 100_000;

pub(super) struct Chain {
    /// The highest `seq` so far.
    pub(super) seq: u64,
    /// That record's hash, unless it is damaged, and its place.
    last: Option<(Hash, AuditPlace)>,
    /// Records that were skipped and may yet turn up, by their first `seq`.
    gaps: BTreeMap<u64, Gap>,
    late: Vec<Late>,
    checkpoints: HashSet<Hash>,
    /// The hashes of the latest records that no checkpoint covers yet.
    uncovered: BTreeMap<u64, Hash>,
    /// Disjoint ranges of `seq`, in order.
    covered: Vec<(u64, u64)>,
    /// The last hash of each file that retention removed, with the `seq` of the record that says so.
    pub(super) retired: Vec<(Hash, u64)>,
}

#[derive(Clone)]
struct Gap {
    last: u64,
    /// Where the record after the gap is, and the hash that it expects before it.
    before: AuditPlace,
    last_hash: Hash,
}

struct Late {
    records: (u64, u64),
    after: u64,
    place: AuditPlace,
}

impl Chain {
    pub(super) fn new() -> Self {
        let (gaps, late, checkpoints, uncovered, covered, retired) = Default::default();
        Self { seq: 0, last: None, gaps, late, checkpoints, uncovered, covered, retired }
    }

    /// Takes the line at `place` for the next record, whatever has become of it.
    pub(super) fn take_damaged(&mut self, place: &AuditPlace, report: &mut AuditReport) {
        (self.seq, self.last) = (self.seq + 1, None);
        report.records += 1;
        report.fault(Edited, place, Some((self.seq, self.seq)), "edited, since it does not fit its hash");
    }

    /// Takes a record that fits its own hash. False if it is out of place.
    pub(super) fn take(&mut self, link: &Link, place: &AuditPlace, report: &mut AuditReport) -> bool {
        let seq = link.head.seq;
        report.records += 1;
        if seq <= self.seq {
            self.take_late(link, place, report);
            return false;
        }
        if seq > self.seq + 1 {
            let gap = Gap { last: seq - 1, before: place.clone(), last_hash: link.prev };
            self.gaps.insert(self.seq + 1, gap);
        } else if let Some((_, before)) = self.last.as_ref().filter(|(hash, _)| *hash != link.prev) {
            let what = format!("edited, since it is not the one that record {seq} follows");
            report.fault(Edited, before, Some((self.seq, self.seq)), what);
        }
        (self.seq, self.last) = (seq, Some((link.head.hash, place.clone())));
        self.uncovered.insert(seq, link.head.hash);
        if self.uncovered.len() > MAX_UNCOVERED_HASHES {
            self.uncovered.pop_first();
        }
        true
    }

    /// Takes the claims, whose signature holds, of the checkpoint `link`. False if they do not fit.
    pub(super) fn take_checkpoint(
        &mut self,
        link: &Link,
        claims: &Claims,
        place: &AuditPlace,
        report: &mut AuditReport,
    ) -> bool {
        let Claims { log, from, through, previous, .. } = *claims;
        let seq = link.head.seq;
        self.checkpoints.insert(link.head.hash);
        let found = if through.seq == seq - 1 { Some(&link.prev) } else { self.uncovered.get(&through.seq) };
        let (is_known, differs) = (found.is_some(), found.is_some_and(|hash| *hash != through.hash));
        if log != link.head.log || differs || !(from..seq).contains(&through.seq) {
            let what = format!("rewritten, since checkpoint {seq} signed another history");
            report.fault(Edited, place, Some((from.min(self.last_covered() + 1).min(seq), seq)), what);
            return false;
        }
        if let Some(previous) = previous
            && !self.checkpoints.contains(&previous.hash)
            && !self.is_in_gap(previous.seq)
            && report.is_intact()
        {
            let what = format!("rewritten, since checkpoint {seq} follows another checkpoint than is there");
            report.fault(Edited, place, Some((previous.seq, previous.seq)), what);
        }
        if is_known {
            self.cover(from, through.seq);
        }
        self.cover(seq, seq);
        true
    }

    /// Reports what is still missing, and gives the number of records that are there and covered.
    pub(super) fn finish(mut self, may_begin_late: bool, report: &mut AuditReport) -> u64 {
        for Late { records, after, place } in &self.late {
            report.fault(Reordered, place, Some(*records), format!("out of order, after record {after}"));
        }
        let mut covered: u64 = self.covered.iter().map(|(first, last)| last - first + 1).sum();
        for (first, gap) in std::mem::take(&mut self.gaps) {
            covered -= self.covered_of(first, gap.last);
            let is_retired = |&(hash, seq): &(Hash, u64)| hash == gap.last_hash && self.is_covered(seq);
            if first == 1 && (may_begin_late || self.retired.iter().any(is_retired)) {
                report.earlier = report.earlier.saturating_add(gap.last);
            } else {
                report.fault(Removed, &gap.before, Some((first, gap.last)), "removed from before this line");
            }
        }
        covered
    }

    /// Whether the record was read.
    pub(super) fn has(&self, seq: u64) -> bool {
        seq <= self.seq && !self.is_in_gap(seq)
    }

    pub(super) fn is_covered(&self, seq: u64) -> bool {
        self.covered_of(seq, seq) > 0
    }

    fn take_late(&mut self, link: &Link, place: &AuditPlace, report: &mut AuditReport) {
        let seq = link.head.seq;
        let gap = self.gaps.range(..=seq).next_back().filter(|(_, gap)| seq <= gap.last);
        let Some((first, gap)) = gap.map(|(first, gap)| (*first, gap.clone())) else {
            return report.fault(Inserted, place, Some((seq, seq)), "there a second time");
        };
        self.gaps.remove(&first);
        if first < seq {
            self.gaps.insert(first, Gap { last: seq - 1, before: place.clone(), last_hash: link.prev });
        }
        if seq < gap.last {
            self.gaps.insert(seq + 1, gap);
        }
        match self.late.last_mut() {
            Some(late) if late.records.1 + 1 == seq && late.after == self.seq => late.records.1 = seq,
            _ => self.late.push(Late { records: (seq, seq), after: self.seq, place: place.clone() }),
        }
    }

    fn cover(&mut self, first: u64, last: u64) {
        while let Some((&seq, _)) = self.uncovered.range(first..=last).next() {
            self.uncovered.remove(&seq);
        }
        let start = self.covered.partition_point(|range| range.1 + 1 < first);
        let end = self.covered.partition_point(|range| range.0 <= last + 1);
        let touching = self.covered.drain(start..end);
        let merged = touching.fold((first, last), |all, range| (all.0.min(range.0), all.1.max(range.1)));
        self.covered.insert(start, merged);
    }

    fn is_in_gap(&self, seq: u64) -> bool {
        self.gaps.range(..=seq).next_back().is_some_and(|(_, gap)| seq <= gap.last)
    }

    fn last_covered(&self) -> u64 {
        self.covered.last().map_or(0, |(_, last)| *last)
    }

    fn covered_of(&self, first: u64, last: u64) -> u64 {
        let overlapping = self.covered[self.covered.partition_point(|range| range.1 < first)..].iter();
        let overlapping = overlapping.take_while(|range| range.0 <= last);
        overlapping.map(|range| range.1.min(last) - range.0.max(first) + 1).sum()
    }
}
