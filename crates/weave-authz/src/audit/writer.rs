//! Puts records in order, chains them, signs them, and reports those that could not be written.

use std::{
    collections::VecDeque,
    fs, io, mem,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    AuditCause, AuditSettings, AuditSink, CheckpointSigner,
    checkpoint::{self, Claims, Mark},
    event,
    file::{LogFile, naming},
    group::{Group, Queued},
    link::Head,
    roots, rotated,
    stream::Stream,
    sync::Syncer,
};
use crate::AuditLevel;

const MAX_WAITING: usize = 1024;
const MAX_WAITING_BYTES: usize = 64 << 10;
const KEPT_LINE_BYTES: usize = 128 << 10;

pub(super) enum Store {
    File(LogFile),
    Stream(Stream),
    Sink(Box<dyn AuditSink>),
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) written: AtomicU64,
    pub(super) synced: AtomicU64,
    pub(super) failures: AtomicU64,
    pub(super) is_behind: AtomicBool,
}

pub(super) struct Writer {
    store: Store,
    settings: AuditSettings,
    counters: Arc<Counters>,
    head: Head,
    lines: Vec<u8>,
    pub(super) signer: Option<Box<dyn CheckpointSigner>>,
    signing: Signing,
    /// The signer's roots, as they were last saved.
    kept_roots: Vec<String>,
    is_failing_to_keep_roots: bool,
    backlog: Option<AuditBacklog>,
}

/// What this process has signed of the chain, and has yet to.
#[derive(Default)]
struct Signing {
    /// The `seq` of the first, and the last, of an unbroken run of its own records.
    unsigned: Option<(u64, Mark)>,
    previous: Option<Mark>,
    is_failing: bool,
}

/// What is owed to the log since it could last be written.
#[derive(Serialize)]
struct AuditBacklog {
    since: Timestamp,
    problem: String,
    refused_calls: u64,
    lost_events: u64,
    #[serde(skip)]
    waiting: VecDeque<Vec<u8>>,
    #[serde(skip)]
    last_refusal: Option<Vec<u8>>,
}

impl Writer {
    pub(super) fn new(store: Store, settings: AuditSettings, counters: Arc<Counters>) -> Self {
        Self {
            store,
            settings,
            counters,
            head: Head::of_new_chain(),
            lines: Vec::new(),
            signer: None,
            signing: Signing::default(),
            kept_roots: Vec::new(),
            is_failing_to_keep_roots: false,
            backlog: None,
        }
    }

    /// Whether a write would not block now. If so, it must follow at once.
    pub(super) fn get_ready(&mut self) -> bool {
        match &mut self.store {
            Store::File(file) => file.try_hold(),
            Store::Stream(_) => false,
            Store::Sink(_) => true,
        }
    }

    /// Succeeds only once all its records are out. Notes that are not taken wait in the backlog.
    pub(super) fn write_group(&mut self, Group { records, lost_notes, .. }: Group) -> Result<(), String> {
        if lost_notes > 0 {
            self.fall_behind("events came faster than they could be written".into()).lost_events +=
                lost_notes;
        }
        // A sink is promised one record at a time.
        let (step, mut taken) = (if matches!(self.store, Store::Sink(_)) { 1 } else { usize::MAX }, 0);
        let written = self.take_turn(|writer| {
            for part in records.chunks(step) {
                writer.append_all(part.iter().map(|record| &*record.json))?;
                taken += part.len();
            }
            writer.check_delivery()
        });
        if let Err(problem) = &written {
            for Queued { json, .. } in records.into_iter().skip(taken).filter(|record| record.is_note) {
                let backlog = self.fall_behind(problem.clone());
                match backlog.waiting.len() < MAX_WAITING && json.len() <= MAX_WAITING_BYTES {
                    true => backlog.waiting.push_back(json),
                    false => backlog.lost_events += 1,
                }
            }
        }
        written
    }

    /// Counts a call that was refused because its record was not written.
    pub(super) fn count_refusal(&mut self, problem: String, record: Option<Vec<u8>>) {
        let backlog = self.fall_behind(problem);
        backlog.refused_calls += 1;
        backlog.last_refusal = record;
    }

    /// Writes what is owed, if anything is.
    pub(super) fn catch_up(&mut self) -> Result<(), String> {
        self.note_sync_failure();
        match self.backlog {
            Some(_) => self.take_turn(Self::check_delivery),
            None => self.check_delivery().map_err(|error| self.describe(&error)),
        }
    }

    pub(super) fn is_removed(&self) -> bool {
        matches!(&self.store, Store::File(file) if !file.path().exists())
    }

    pub(super) fn path(&self) -> Option<PathBuf> {
        match &self.store {
            Store::File(file) => Some(file.path().to_owned()),
            _ => None,
        }
    }

    pub(super) fn syncer(&self) -> Option<&Syncer> {
        match &self.store {
            Store::File(file) => Some(&file.syncer),
            _ => None,
        }
    }

    /// Signs all that this process has written.
    pub(super) fn checkpoint(&mut self) -> Result<(), String> {
        self.catch_up()?;
        if self.signer.is_none() || self.signing.unsigned.is_none() {
            return Ok(());
        }
        self.take_turn(Self::sign)
    }

    /// Succeeds only once a checkpoint that covers `record` is out too.
    pub(super) fn write_signed(&mut self, record: &[u8]) -> Result<(), String> {
        let mut is_signed = false;
        self.take_turn(|writer| {
            writer.append(record)?;
            writer.sign()?;
            is_signed = writer.signing.unsigned.is_none();
            writer.check_delivery()
        })?;
        is_signed.then_some(()).ok_or_else(|| "the audit log has no key to sign with".to_owned())
    }

    fn take_turn(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<(), String> {
        let turn = || {
            self.note_sync_failure();
            self.acquire()?;
            self.rotate_if_full()?;
            self.clear_backlog()?;
            work(self)?;
            let unsigned = self.signing.unsigned.map_or(0, |(first, last)| last.seq + 1 - first);
            if unsigned >= self.settings.checkpoint_records {
                // The work is done whether or not this is, and the next turn tries again.
                self.sign().ok();
            }
            Ok(())
        };
        let outcome = catch_unwind(AssertUnwindSafe(turn))
            .unwrap_or_else(|_| Err(io::Error::other("the sink panicked")));
        if let Store::File(file) = &mut self.store {
            file.release();
        }
        self.lines.clear();
        self.lines.shrink_to(KEPT_LINE_BYTES);
        outcome.map_err(|error| {
            self.counters.failures.fetch_add(1, Relaxed);
            self.describe(&error)
        })
    }

    /// The disk may have dropped records, which an `AUDIT_GAP` then says.
    fn note_sync_failure(&mut self) {
        if let Some(failure) = self.syncer().and_then(Syncer::take_failure) {
            self.counters.failures.fetch_add(1, Relaxed);
            self.fall_behind(self.describe(&io::Error::other(failure)));
        }
    }

    fn describe(&self, error: &io::Error) -> String {
        match &self.store {
            Store::File(file) => format!("cannot write the audit log: {}", naming(file.path(), error)),
            _ => format!("cannot write the audit log: {error}"),
        }
    }

    fn acquire(&mut self) -> io::Result<()> {
        let Store::File(file) = &mut self.store else { return Ok(()) };
        let log = self.head.log;
        let acquired = file.acquire(&mut self.head);
        if self.head.log != log {
            self.signing = Signing::default();
        }
        acquired?;
        // Anyone who can write the file may have added what follows our run, so no signature may span it.
        if self.signing.unsigned.is_some_and(|(_, last)| last != self.mark()) {
            self.sign()?;
            self.signing.unsigned = None;
        }
        Ok(())
    }

    fn check_delivery(&mut self) -> io::Result<()> {
        match &mut self.store {
            Store::Stream(stream) => stream.check(),
            _ => Ok(()),
        }
    }

    fn append(&mut self, record: &[u8]) -> io::Result<()> {
        self.append_all([record])
    }

    /// Writes all of them, or none.
    fn append_all<'a>(&mut self, records: impl IntoIterator<Item = &'a [u8]>) -> io::Result<()> {
        self.lines.clear();
        let before = self.head.seq;
        let next =
            records.into_iter().try_fold(self.head, |head, record| head.extend(record, &mut self.lines))?;
        match &mut self.store {
            Store::File(file) => file.append(&self.lines),
            Store::Stream(stream) => stream.append(&self.lines),
            Store::Sink(sink) => sink.write(&self.lines),
        }?;
        self.head = next;
        let first = self.signing.unsigned.map_or(before + 1, |(first, _)| first);
        self.signing.unsigned = Some((first, self.mark()));
        self.counters.written.fetch_add(next.seq - before, Relaxed);
        Ok(())
    }

    fn encode(&self, event_type: &str, level: AuditLevel, details: &impl Serialize) -> io::Result<Vec<u8>> {
        let agent_id = self.signer.as_ref().map(|signer| signer.id());
        Ok(event::encode(event_type, level, agent_id, &AuditCause::default(), details)?)
    }

    /// With no key to sign with, records are still written, and a later checkpoint covers them.
    fn sign(&mut self) -> io::Result<()> {
        let (Some(signer), Some((from, through))) = (&self.signer, self.signing.unsigned) else {
            return Ok(());
        };
        let (time, log, previous) = (Timestamp::now(), self.head.log, self.signing.previous);
        let claims = Claims { time, log, from, through, previous, trusted_roots: Vec::new() };
        match signer.sign(&serde_json::to_value(claims)?) {
            Ok(jws) => {
                let details = checkpoint::Details { signed_at: time, jws };
                self.append(&self.encode(checkpoint::EVENT_TYPE, AuditLevel::Info, &details)?)?;
                self.signing = Signing { previous: Some(self.mark()), ..Signing::default() };
                self.keep_roots();
            }
            Err(problem) if !self.signing.is_failing => {
                self.signing.is_failing = true;
                tracing::warn!(problem, "the audit log cannot be signed for now");
            }
            Err(_) => {}
        }
        self.syncer().inspect(|syncer| syncer.request());
        Ok(())
    }

    /// A failure refuses no call, since the checkpoints name their roots too. The next one tries again.
    fn keep_roots(&mut self) {
        let (Some(path), Some(signer), Some(syncer)) =
            (&self.settings.roots_file, &self.signer, self.syncer())
        else {
            return;
        };
        let roots = signer.roots();
        if roots != self.kept_roots {
            let kept = roots::keep(path, &roots, syncer);
            let was_failing = mem::replace(&mut self.is_failing_to_keep_roots, kept.is_err());
            match kept {
                Ok(()) => self.kept_roots = roots,
                Err(_) if was_failing => {}
                Err(error) => tracing::warn!(%error, path = %path.display(), "the CA's roots cannot be kept"),
            }
        }
    }

    fn mark(&self) -> Mark {
        Mark { seq: self.head.seq, hash: self.head.hash }
    }

    fn rotate_if_full(&mut self) -> io::Result<()> {
        if !matches!(&self.store, Store::File(file) if file.has_grown_by(self.settings.max_file_bytes)) {
            return Ok(());
        }
        // So that the file can be verified with no later one. A new file may have room though this has none.
        self.sign().ok();
        let Store::File(file) = &mut self.store else { return Ok(()) };
        let Some(previous_file) = file.set_aside() else { return self.acquire() };
        let (surplus, removed) = file.surplus(self.settings.max_rotated_files)?;
        self.acquire()?;
        let details = rotated::Details { previous_file, removed };
        self.append(&self.encode(rotated::EVENT_TYPE, AuditLevel::Info, &details)?)?;
        // Only a signed record excuses a missing file.
        self.sign()?;
        for path in surplus {
            if let Err(error) = fs::remove_file(&path) {
                tracing::warn!(%error, path = %path.display(), "an old audit file cannot be removed");
            }
        }
        Ok(())
    }

    fn fall_behind(&mut self, problem: String) -> &mut AuditBacklog {
        self.counters.is_behind.store(true, Relaxed);
        self.backlog.get_or_insert_with(|| {
            tracing::error!(problem, "calls are refused until the audit log can be written");
            let (since, waiting) = (Timestamp::now(), VecDeque::new());
            AuditBacklog { since, problem, refused_calls: 0, lost_events: 0, waiting, last_refusal: None }
        })
    }

    fn clear_backlog(&mut self) -> io::Result<()> {
        let Some(mut backlog) = self.backlog.take() else { return Ok(()) };
        let written = self.write_backlog(&mut backlog);
        self.counters.is_behind.store(written.is_err(), Relaxed);
        match written {
            Ok(()) => tracing::info!("the audit log can be written again"),
            Err(_) => self.backlog = Some(backlog),
        }
        written
    }

    fn write_backlog(&mut self, backlog: &mut AuditBacklog) -> io::Result<()> {
        while let Some(record) = backlog.waiting.front() {
            self.append(record)?;
            backlog.waiting.pop_front();
        }
        if let Some(record) = &backlog.last_refusal {
            self.append(record)?;
            backlog.last_refusal = None;
        }
        self.append(&self.encode("AUDIT_GAP", AuditLevel::Error, backlog)?)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // A signature alone is no reason to make a file that was removed anew.
        if !self.is_removed() {
            self.checkpoint().ok();
        }
        if let Some(Err(error)) = self.syncer().map(Syncer::sync) {
            tracing::error!(%error, "the end of the audit log may not be on the disk");
        }
        if let Some(AuditBacklog { refused_calls, lost_events, waiting, .. }) = &self.backlog {
            let lost_events = lost_events + waiting.len() as u64;
            tracing::error!(refused_calls, lost_events, "the audit log was closed with records unwritten");
        }
    }
}
