//! Goes through the files once, and overwrites payloads a batch at a time.

use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::FileExt,
};

use super::{Details, EraseError, Erased};
use crate::audit::{
    AuditEntry, AuditFiles,
    file::naming,
    files::{Line, Part},
    link::{Hash, Head, Link, is_torn},
    payload::{self, ERASED, Payload, State},
};

const BATCH: usize = 1000;

pub(super) struct Sweep<'a> {
    /// Puts a signed record on the disk.
    announce: &'a dyn Fn(&Details) -> Result<(), EraseError>,
    pub(super) outcome: Erased,
}

/// A payload that is to be overwritten.
struct Target {
    line_offset: u64,
    /// The digest of its line up to the payload.
    line_start: Hash,
    payload: Payload,
    /// Its record, unless that is announced already or was never whole.
    record: Option<Head>,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(announce: &'a dyn Fn(&Details) -> Result<(), EraseError>) -> Self {
        Self { announce, outcome: Erased::default() }
    }

    /// Also finishes any erasure that a crash cut short, and blanks the payloads of torn lines, whoever's they are.
    pub(super) fn run(
        &mut self,
        files: &AuditFiles,
        is_wanted: impl Fn(&AuditEntry) -> bool,
    ) -> Result<(), EraseError> {
        // Each sweep meets the same ones.
        self.outcome.damaged_lines = 0;
        for part in files.parts() {
            let (mut lines, mut batch) = (part.lines()?, Vec::new());
            while let Some(line) = lines.next()? {
                batch.extend(self.target_in(part, &line, &is_wanted));
                if batch.len() == BATCH {
                    self.erase(part, std::mem::take(&mut batch))?;
                }
            }
            self.erase(part, batch)?;
        }
        Ok(())
    }

    fn target_in(
        &mut self,
        part: &Part,
        line: &Line<'_>,
        is_wanted: impl Fn(&AuditEntry) -> bool,
    ) -> Option<Target> {
        let entry = AuditEntry::of_holder(line.text);
        let is_wanted = entry.as_ref().map(is_wanted);
        if !line.text.starts_with(payload::OPENING) {
            if is_wanted? && entry?.has_hashed_payload() {
                self.outcome.format_1_records += 1;
                self.outcome.format_1_files.insert(part.path.display().to_string());
            }
            return None;
        }
        if is_wanted == Some(false) && !entry?.is_erased() {
            return None;
        }
        let (payload, record) = match Link::of(line.text) {
            Some(Link { is_intact: true, payload: Some(payload), head, .. }) if is_wanted.is_some() => {
                let is_announced = payload.state == State::Marked;
                (payload, (!is_announced).then_some(head))
            }
            None if is_torn(line.text) => (Payload::of_torn(line.text).filter(|_| line.is_ended)?, None),
            _ => {
                self.outcome.damaged_lines += u64::from(is_wanted != Some(false));
                return None;
            }
        };
        let is_due = match payload.state {
            State::Erased => false,
            State::Marked => true,
            State::Kept | State::Edited => is_wanted != Some(false),
        };
        let line_start = Hash::of_parts([&line.text[..payload.range.start]]);
        is_due.then_some(Target { line_offset: line.offset, line_start, payload, record })
    }

    fn erase(&mut self, part: &Part, batch: Vec<Target>) -> Result<(), EraseError> {
        if batch.is_empty() {
            return Ok(());
        }
        let Some(file) = part.open(OpenOptions::new().read(true).write(true))? else { return Ok(()) };
        let records = Vec::from_iter(batch.iter().filter_map(|target| target.record));
        for chain in records.chunk_by(|one, other| one.log == other.log) {
            (self.announce)(&Details {
                log: chain[0].log,
                records: chain.iter().map(|it| it.seq).collect(),
            })?;
        }
        overwrite(&file, &batch).map_err(|error| naming(&part.path, &error))?;
        self.outcome.records += batch.len() as u64;
        Ok(())
    }
}

fn overwrite(file: &File, batch: &[Target]) -> io::Result<()> {
    let offset = |target: &Target| target.line_offset + target.payload.range.start as u64;
    for target in batch {
        // A writer takes back a write that failed halfway, and another record may stand there now.
        let mut found = vec![0; target.payload.range.start];
        file.read_exact_at(&mut found, target.line_offset)?;
        if Hash::of_parts([&found[..]]) != target.line_start {
            return Err(io::Error::other("it has changed since it was read"));
        }
        file.write_all_at(ERASED, offset(target))?;
    }
    file.sync_data()?;
    for target in batch {
        file.write_all_at(&payload::blank(target.payload.range.len()), offset(target))?;
    }
    file.sync_data()
}
