//! What came of an erasure.

use std::{collections::BTreeSet, io, path::PathBuf};

use serde::Serialize;

/// What [`AuditLog::erase`](crate::AuditLog::erase) erased, and what it could not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// The records whose payload it erased.
    pub records: u64,
    /// The records of format 1 that keep their arguments, or an approval's digest. Those are part of what is hashed
    /// and signed, so they cannot go while the log verifies.
    pub format_1_records: u64,
    /// The names of the files that hold them.
    pub format_1_files: BTreeSet<String>,
    /// The lines that may hold a payload that was asked for, and are too damaged to say where.
    pub damaged_lines: u64,
    /// Whether the log goes to a stream or a sink, from which nothing can be taken back.
    pub is_stream: bool,
}

/// Why an erasure stopped. Some payloads may be erased, and the log still verifies.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EraseError {
    /// Its record could not be written or signed.
    #[error("the erasure cannot be audited: {0}")]
    Unaudited(String),
    /// An archive is another agent's.
    #[error("{} is the log of {signer}, which must erase from it itself", file.display())]
    #[non_exhaustive]
    Foreign {
        /// The archive.
        file: PathBuf,
        /// The ID in its first checkpoint.
        signer: String,
    },
    /// A file could not be read or written.
    #[error("cannot erase from the audit log: {0}")]
    File(#[from] io::Error),
}

impl Erased {
    /// What was asked for and may remain, a sentence for each cause. It is empty if the erasure is complete.
    pub fn left(&self) -> Vec<String> {
        let Self { format_1_records, format_1_files, damaged_lines, is_stream, .. } = self;
        let mut left = Vec::new();
        if *is_stream {
            left.push("the audit log goes to a stream, so whoever stores it must erase from it".to_owned());
        }
        if *format_1_records > 0 {
            let files = Vec::from_iter(format_1_files.iter().map(String::as_str)).join(", ");
            left.push(format!(
                "{format_1_records} audit record(s) of format 1 keep their arguments or digest, which are signed; \
                 only deleting their files removes them: {files}"
            ));
        }
        if *damaged_lines > 0 {
            left.push(format!(
                "{damaged_lines} damaged line(s) of the audit log may keep a payload; `weave audit verify` names them"
            ));
        }
        left
    }
}
