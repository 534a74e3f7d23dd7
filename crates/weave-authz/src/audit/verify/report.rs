//! What a verification found.

use std::fmt;

use serde::Serialize;

const MAX_LISTED: usize = 100;

/// What an [`AuditVerifier`](super::AuditVerifier) found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct AuditReport {
    /// The records that were read, checkpoints included.
    pub records: u64,
    /// The checkpoints whose signature holds.
    pub checkpoints: u64,
    /// The roots that were not given as trusted, and on whose word the checkpoints under them count all the same.
    pub earlier_roots: Vec<EarlierRoot>,
    /// The records that no such checkpoint covers. Whoever can write the file could have forged them.
    pub uncovered: u64,
    /// The records whose payload is erased.
    pub erased: u64,
    /// The records whose erasure was begun, and whose payload is still there or partly so.
    pub unfinished_erasures: u64,
    /// How many chains the records form. A file has one, and a stream one for each start.
    pub chains: u64,
    /// The records before the first that was read, which retention removed or which were not asked for.
    pub earlier: u64,
    /// The hash of the last checkpoint under a trusted root. Kept elsewhere, it shows later if the end has been cut off.
    pub anchor: Option<String>,
    /// How many lines were cut short with no record missing, as by a crash.
    pub torn_lines: u64,
    /// The first 100 of them.
    pub torn: Vec<AuditPlace>,
    /// The lines that were passed over as being no audit records.
    pub other_lines: u64,
    /// How many faults there are.
    pub fault_count: u64,
    /// The first 100 of them.
    pub faults: Vec<AuditFault>,
}

/// A root that has left the bundle, and under which a part of the log was signed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EarlierRoot {
    /// Its name, which for a certificate is its SHA-256.
    pub root: String,
    /// Who says that it was a root.
    pub source: RootSource,
    /// How many checkpoints rest on it.
    pub checkpoints: u64,
}

/// Who vouches for an [`EarlierRoot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RootSource {
    /// The log's signer, in later checkpoints that lead to a trusted root.
    Signer,
    /// Whoever can write the file in which the signer's host keeps its roots.
    Kept,
}

/// A line of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AuditPlace {
    /// The name that the verifier was given.
    pub file: String,
    /// Counted from 1.
    pub line: u64,
}

/// A sign that the log is not as it was written.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AuditFault {
    /// Of which sort.
    pub kind: AuditFaultKind,
    /// Where it shows.
    #[serde(flatten)]
    pub place: AuditPlace,
    /// The `seq` of the first and the last record concerned, if that is known.
    pub records: Option<(u64, u64)>,
    /// The whole in a sentence.
    pub message: String,
}

/// The ways in which a log can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AuditFaultKind {
    /// A record's content has changed.
    Edited,
    /// Records are missing.
    Removed,
    /// Records come later than they should.
    Reordered,
    /// A line is no part of the chain, or repeats a record.
    Inserted,
    /// A checkpoint is not signed by whom it should be.
    Untrusted,
    /// A payload is erased, and no signed record says so.
    Erased,
    /// A record is of a later format.
    UnknownVersion,
}

impl AuditReport {
    /// Whether no fault was found. See also [`uncovered`](Self::uncovered).
    pub fn is_intact(&self) -> bool {
        self.fault_count == 0
    }

    /// Adds a fault. If `records` are known, `what` goes on from their numbers.
    pub(super) fn fault(
        &mut self,
        kind: AuditFaultKind,
        place: &AuditPlace,
        records: Option<(u64, u64)>,
        what: impl fmt::Display,
    ) {
        self.fault_count += 1;
        if self.faults.len() < MAX_LISTED {
            let message = match records {
                Some((first, last)) if first == last => format!("record {first}: {what}"),
                Some((first, last)) => format!("records {first} to {last}: {what}"),
                None => what.to_string(),
            };
            self.faults.push(AuditFault { kind, place: place.clone(), records, message });
        }
    }

    pub(super) fn torn_line(&mut self, place: AuditPlace) {
        self.torn_lines += 1;
        if self.torn.len() < MAX_LISTED {
            self.torn.push(place);
        }
    }
}

impl fmt::Display for AuditPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
