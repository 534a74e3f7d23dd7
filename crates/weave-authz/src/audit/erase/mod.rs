//! Erases payloads from a log's files.
//!
//! Each step is on the disk before the next: a signed record that lists the payloads, a mark on each, and the
//! overwrite. So the log verifies wherever a crash falls, and erasing again finishes the work.

mod outcome;
mod repeats;
mod sweep;

use std::{io, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;
use weave_id::SpiffeId;

pub use self::outcome::{EraseError, Erased};
use self::sweep::Sweep;
use super::{
    AuditCause, AuditEntry, AuditFiles, AuditLog, Shared, checkpoint, event,
    files::Part,
    link::{LogId, event_type},
    tasks::Tasks,
};
use crate::AuditLevel;

/// The record of what was asked for.
const REQUESTED: &str = "ERASURE";
/// The record that excuses erased payloads.
pub(super) const EVENT_TYPE: &str = "PAYLOADS_ERASED";
const TASKS_PER_RECORD: usize = 1000;

/// Whose payloads [`AuditLog::erase`] erases.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Erasure {
    tasks: Vec<String>,
    origin: Option<SpiffeId>,
    archives: Vec<PathBuf>,
    cause: AuditCause,
}

/// The `details` of a `PAYLOADS_ERASED`.
#[derive(Serialize, Deserialize)]
pub(super) struct Details {
    pub(super) log: LogId,
    /// The `seq` of each.
    pub(super) records: Vec<u64>,
}

impl Erasure {
    /// Those of these tasks.
    pub fn tasks(mut self, ids: impl IntoIterator<Item = impl ToString>) -> Self {
        self.tasks.extend(ids.into_iter().map(|id| id.to_string()));
        self
    }

    /// Those of all that was done for `origin`, also of calls that were refused and so made no task.
    pub fn origin(self, origin: SpiffeId) -> Self {
        Self { origin: Some(origin), ..self }
    }

    /// Also in these earlier files of the same agent, each with its rotated files.
    pub fn archives(self, archives: Vec<PathBuf>) -> Self {
        Self { archives, ..self }
    }

    /// Names the decision that allowed the erasure, in its records.
    pub fn caused_by(self, cause: &AuditCause) -> Self {
        Self { cause: cause.clone(), ..self }
    }

    fn is_of_origin(&self, entry: &AuditEntry) -> bool {
        self.origin.as_ref().is_some_and(|origin| entry.origin() == Some(origin.as_str()))
    }
}

impl AuditLog {
    /// Overwrites payloads in the log's file and its rotated files. The records stay, and still verify. The log
    /// must have a [signer](Self::sign_with), since only a signed record excuses a missing payload.
    ///
    /// It reads the whole log on a thread of its own, while calls go on, and leaves what is written meanwhile. After
    /// an error or a crash, the same call finishes the work. [`Erased::left`] says what it could not erase.
    pub async fn erase(&self, what: Erasure) -> Result<Erased, EraseError> {
        let Some(shared) = self.0.as_ref().map(Arc::clone) else {
            return match what.archives.is_empty() {
                true => Ok(Erased::default()),
                false => Err(EraseError::Unaudited("audit is off".to_owned())),
            };
        };
        tokio::task::spawn_blocking(move || shared.erase(&what)).await.map_err(io::Error::other)?
    }
}

impl Shared {
    fn erase(&self, what: &Erasure) -> Result<Erased, EraseError> {
        self.check_archives(&what.archives)?;
        // This also writes all that is queued, and ends a line that a crash has torn.
        for tasks in what.tasks.chunks(TASKS_PER_RECORD).chain(what.tasks.is_empty().then_some(&[][..])) {
            let record =
                self.erasure_record(REQUESTED, what, &json!({"tasks": tasks, "origin": what.origin}))?;
            self.write_blocking(record).map_err(EraseError::Unaudited)?;
        }
        let (mut files, own) = (AuditFiles::default(), self.writer.lock().path());
        what.archives.iter().chain(&own).try_for_each(|path| files.add(path))?;

        let tasks = Tasks::find(&files, what.tasks.iter().cloned(), |event| what.is_of_origin(event))?;
        let is_wanted = |entry: &AuditEntry| tasks.concern(entry) || what.is_of_origin(entry);
        let announce = |details: &Details| self.announce(what, details);
        let mut sweep = Sweep::new(&announce);
        // Repeats are known by the payloads of their tasks, so they must be gone before those are.
        let repeats = repeats::find(&files, &tasks)?;
        if !repeats.is_empty() {
            let is_repeat = |entry: &AuditEntry| {
                !is_wanted(entry) && repeats::key(entry).is_some_and(|it| repeats.contains(it))
            };
            sweep.run(&files, is_repeat)?;
        }
        sweep.run(&files, is_wanted)?;
        Ok(Erased { is_stream: own.is_none(), ..sweep.outcome })
    }

    /// The record of the erasure goes into this log, where nobody would look for another agent's.
    fn check_archives(&self, archives: &[PathBuf]) -> Result<(), EraseError> {
        let mut files = AuditFiles::default();
        archives.iter().try_for_each(|path| files.add(path))?;
        for part in files.parts() {
            if let Some(signer) = signer_of(part)?
                && self.agent_id.get().is_none_or(|own| own.as_str() != signer)
            {
                return Err(EraseError::Foreign { file: part.path.clone(), signer });
            }
        }
        Ok(())
    }

    fn announce(&self, what: &Erasure, details: &Details) -> Result<(), EraseError> {
        let record = self.erasure_record(EVENT_TYPE, what, details)?;
        self.writer.lock().write_signed(&record).map_err(EraseError::Unaudited)?;
        Ok(self.syncer.iter().try_for_each(|syncer| syncer.sync())?)
    }

    fn erasure_record(
        &self,
        event_type: &str,
        what: &Erasure,
        details: &impl Serialize,
    ) -> io::Result<Vec<u8>> {
        Ok(event::encode(event_type, AuditLevel::Warning, self.agent_id.get(), &what.cause, details)?)
    }
}

/// Whether `entry` asks for the erasure of one of `tasks`.
pub(super) fn names(entry: &AuditEntry, tasks: &Tasks) -> bool {
    let named = entry.details()["tasks"].as_array().filter(|_| entry.event_type == REQUESTED);
    named.into_iter().flatten().filter_map(|task| task.as_str()).any(|task| tasks.has(task))
}

fn signer_of(part: &Part) -> io::Result<Option<String>> {
    let mut lines = part.lines()?;
    while let Some(line) = lines.next()? {
        if event_type(line.text) == Some(checkpoint::EVENT_TYPE.as_bytes()) {
            return Ok(AuditEntry::of(line.text).and_then(|checkpoint| checkpoint.agent_id));
        }
    }
    Ok(None)
}
