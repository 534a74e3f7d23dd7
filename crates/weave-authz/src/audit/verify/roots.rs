//! Checkpoints under roots that are no longer trusted, which wait for someone to vouch for those roots.

use std::collections::{BTreeSet, HashMap};

use super::{AuditFaultKind::Untrusted, AuditPlace, AuditReport, EarlierRoot, RootSource};
use crate::audit::{CheckpointChecker, checkpoint::Claims};

const MAX_ROOTS: usize = 10_000;
const MAX_NAMES_PER_ROOT: usize = 256;

#[derive(Default)]
pub(super) struct EarlierRoots(HashMap<String, Waiting>);

/// The checkpoints under one root.
struct Waiting {
    first: (u64, AuditPlace),
    checkpoints: u64,
    records: u64,
    /// The roots that they vouch for, if they are believed themselves.
    trusted_roots: BTreeSet<String>,
}

impl EarlierRoots {
    pub(super) fn has_room(&self) -> bool {
        self.0.len() < MAX_ROOTS
    }

    pub(super) fn wait(&mut self, root: String, claims: Claims, seq: u64, place: &AuditPlace) {
        let waiting = self.0.entry(root).or_insert_with(|| Waiting {
            first: (seq, place.clone()),
            checkpoints: 0,
            records: 0,
            trusted_roots: BTreeSet::new(),
        });
        waiting.checkpoints += 1;
        waiting.records = waiting.records.saturating_add(claims.through.seq - claims.from + 2);
        if waiting.trusted_roots.len() < MAX_NAMES_PER_ROOT {
            waiting.trusted_roots.extend(claims.trusted_roots.into_iter().take(MAX_NAMES_PER_ROOT));
        }
    }

    /// Believes the checkpoints so far under `roots`, and under the roots that those vouch for in turn. Later ones
    /// are not believed, so the key of a retired root cannot add to the log's end.
    pub(super) fn vouch_for(&mut self, mut roots: Vec<String>, source: RootSource, report: &mut AuditReport) {
        while let Some(root) = roots.pop() {
            let Some(Waiting { checkpoints, trusted_roots, .. }) = self.0.remove(&root) else { continue };
            roots.extend(trusted_roots);
            report.checkpoints += checkpoints;
            match report.earlier_roots.iter_mut().find(|known| known.root == root && known.source == source) {
                Some(known) => known.checkpoints += checkpoints,
                None => report.earlier_roots.push(EarlierRoot { root, source, checkpoints }),
            }
        }
    }

    /// Falls back on the roots that were kept, and reports the checkpoints that are still not believed.
    pub(super) fn finish(mut self, checker: &dyn CheckpointChecker, report: &mut AuditReport) {
        let kept: BTreeSet<_> = self.0.keys().filter(|root| checker.is_kept(root)).cloned().collect();
        self.vouch_for(kept.into_iter().collect(), RootSource::Kept, report);
        let mut left: Vec<_> = self.0.into_iter().collect();
        left.sort_by_key(|(_, waiting)| waiting.first.0);
        for (root, Waiting { first: (seq, place), checkpoints, records, .. }) in left {
            report.uncovered = report.uncovered.saturating_add(records).min(report.records);
            let what = format!(
                "the checkpoint is not to be believed: only the log itself names its root, {root}, \
                 which has {checkpoints} checkpoint(s)"
            );
            report.fault(Untrusted, &place, Some((seq, seq)), what);
        }
    }
}
