//! Finds records by what they are about.

use std::{io, ops::ControlFlow, time::SystemTime};

use weave_id::SpiffeId;

use super::{
    AuditEntry, AuditFiles, AuditPlace, erase,
    link::{Link, is_torn},
    payload::State,
    tasks::Tasks,
};

/// Which records a search finds: those that fit everything that is set.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AuditQuery {
    /// A task: the decision that started it, later ones on it, its own calls, its runs, approvals and erasures.
    pub task: Option<String>,
    /// A trace ID: its records, and those of the tasks that ran in it.
    pub run: Option<String>,
    /// See [`AuditEntry::caller`]. A person's ID finds what was done for [that person](AuditEntry::user).
    pub caller: Option<SpiffeId>,
    /// See [`AuditEntry::origin`].
    pub origin: Option<SpiffeId>,
    /// Any of these among its [outcomes](AuditEntry::outcomes).
    pub outcomes: Vec<String>,
    /// Any of these types, in either case.
    pub event_types: Vec<String>,
    /// At this time or later.
    pub since: Option<SystemTime>,
    /// Before this time.
    pub until: Option<SystemTime>,
}

/// What a search meets.
#[derive(Debug)]
#[non_exhaustive]
pub struct AuditMatch {
    /// Where it is.
    pub place: AuditPlace,
    /// The record and its line, or `None` for a damaged line, which may have been a match.
    pub record: Option<(AuditEntry, String)>,
    /// Whether it fits its own hash and commitment. Only a verifier can tell that those are true.
    pub is_intact: bool,
}

impl AuditQuery {
    /// Shows `visit` each match in the order of the files, until it breaks. This blocks.
    ///
    /// It keeps one line in memory, and the IDs of the tasks that it looks for.
    pub fn search<B>(
        &self,
        files: &AuditFiles,
        mut visit: impl FnMut(AuditMatch) -> ControlFlow<B>,
    ) -> io::Result<ControlFlow<B>> {
        let task = self.task.clone().map(|task| Tasks::find(files, [task], |_| false)).transpose()?;
        let run =
            self.run.as_ref().map(|_| Tasks::find(files, [], |event| self.is_in_run(event))).transpose()?;
        let fits = |entry: &AuditEntry| {
            self.fits(entry)
                && task.as_ref().is_none_or(|task| task.concern(entry) || erase::names(entry, task))
                && run.as_ref().is_none_or(|run| self.is_in_run(entry) || run.concern(entry))
        };
        for part in files.parts() {
            let mut lines = part.lines()?;
            while let Some(line) = lines.next()? {
                let (record, is_intact) = match AuditEntry::of(line.text) {
                    Some(entry) if fits(&entry) => read(entry, line.text),
                    None if line.text.starts_with(br#"{"version":"#) && !is_torn(line.text) => (None, false),
                    _ => continue,
                };
                let place = AuditPlace { file: part.path.display().to_string(), line: line.number };
                if let stop @ ControlFlow::Break(_) = visit(AuditMatch { place, record, is_intact }) {
                    return Ok(stop);
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn fits(&self, entry: &AuditEntry) -> bool {
        let is =
            |wanted: &Option<SpiffeId>, found| wanted.as_ref().is_none_or(|id| Some(id.as_str()) == found);
        let among = |wanted: &[String], found: &str| wanted.iter().any(|one| one.eq_ignore_ascii_case(found));
        let time = SystemTime::from(entry.timestamp);
        // An approval that a person gave with an SVID of theirs names them only here.
        let holds_svid = |holder: &str| {
            self.caller
                .as_ref()
                .and_then(weave_id::User::from_id)
                .is_some_and(|user| user.to_string() == holder)
        };
        (is(&self.caller, entry.caller())
            || is(&self.caller, entry.user().map(|user| user.id().as_str()))
            || entry.details()["person"].as_str().is_some_and(holds_svid))
            && is(&self.origin, entry.origin())
            && (self.outcomes.is_empty() || entry.outcomes().any(|outcome| among(&self.outcomes, outcome)))
            && (self.event_types.is_empty() || among(&self.event_types, &entry.event_type))
            && self.since.is_none_or(|since| since <= time)
            && self.until.is_none_or(|until| time < until)
    }

    fn is_in_run(&self, entry: &AuditEntry) -> bool {
        self.run.as_ref().zip(entry.trace_id()).is_some_and(|(run, trace)| run.eq_ignore_ascii_case(trace))
    }
}

/// A payload that is marked as erased, or that was edited, is not passed on.
fn read(entry: AuditEntry, line: &[u8]) -> (Option<(AuditEntry, String)>, bool) {
    let link = Link::of(line);
    let payload = link.as_ref().and_then(|link| link.payload.as_ref());
    let is_intact = link.as_ref().is_some_and(|link| link.is_intact)
        && payload.is_none_or(|payload| payload.state != State::Edited);
    let (entry, line) = match payload.filter(|payload| payload.state != State::Kept) {
        Some(payload) => {
            let line = payload.erased_from(line);
            (AuditEntry::of(&line), line)
        }
        None => (Some(entry), line.to_vec()),
    };
    (entry.zip(String::from_utf8(line).ok()), is_intact)
}
