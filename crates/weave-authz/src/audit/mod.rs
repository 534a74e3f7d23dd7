mod checkpoint;
mod entry;
mod erase;
mod event;
mod file;
mod files;
mod group;
mod link;
mod payload;
mod record;
mod recorded;
mod roots;
mod rotated;
mod search;
mod settings;
mod stream;
mod summary;
mod sync;
mod tasks;
mod verify;
mod writer;

use std::{
    fmt, io,
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::Ordering::Relaxed,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
};

use parking_lot::Mutex;
use weave_id::SpiffeId;

#[cfg(feature = "rego")]
pub(crate) use self::recorded::Decision;
pub use self::{
    checkpoint::{CheckpointChecker, CheckpointSigner},
    entry::AuditEntry,
    erase::{EraseError, Erased, Erasure},
    files::AuditFiles,
    record::Decider,
    recorded::{InvalidRecord, RecordedDecision},
    rotated::audit_files,
    search::{AuditMatch, AuditQuery},
    settings::AuditSettings,
    verify::{AuditFault, AuditFaultKind, AuditPlace, AuditReport, AuditVerifier, EarlierRoot, RootSource},
};
use self::{
    group::{BRIEF_WAIT, Queue},
    summary::Summaries,
    sync::Syncer,
    writer::{Counters, Store, Writer},
};
pub(crate) use self::{record::Record, summary::Entered};
use crate::{AuditCause, Permit, Refusal, RefusalKind, Verdict};

const USUAL_RECORD_BYTES: usize = 1024;

/// Where every decision is written, as one JSON object a line, each with the hash of the one before.
/// Cheap to clone.
///
/// These constructors take the default [`AuditSettings`].
#[derive(Clone)]
pub struct AuditLog(Option<Arc<Shared>>);

struct Shared {
    writer: Mutex<Writer>,
    queue: Queue,
    /// A sink has no system calls to share, so each record goes to it at once.
    is_sink: bool,
    settings: AuditSettings,
    counters: Arc<Counters>,
    syncer: Option<Syncer>,
    summaries: Summaries,
    agent_id: OnceLock<SpiffeId>,
    /// Dropping it ends the thread that signs at intervals.
    timer: OnceLock<mpsc::Sender<()>>,
}

/// A destination for audit records.
pub trait AuditSink: Send + 'static {
    /// Stores one record, which ends with a newline. An error refuses the call, and must mean that the record
    /// was not stored.
    ///
    /// Records arrive one at a time, on the thread that serves the call, so this must be quick.
    fn write(&mut self, line: &[u8]) -> io::Result<()>;
}

impl AuditLog {
    /// Appends to a file, which is created for its owner alone, along with any missing directories.
    ///
    /// The chain goes on from the file's last record, and other processes may append too. If the file is removed
    /// or renamed, a new one is begun.
    pub fn file(path: impl AsRef<Path>) -> io::Result<Self> {
        AuditSettings::default().file(path)
    }

    /// Writes to standard output. Once that has blocked for two seconds, calls are refused until it drains.
    pub fn stdout() -> Self {
        AuditSettings::default().stdout()
    }

    /// Writes to standard error, as [`stdout`](Self::stdout) does to standard output.
    pub fn stderr() -> Self {
        AuditSettings::default().stderr()
    }

    /// Writes nothing. For development only.
    pub fn off() -> Self {
        Self(None)
    }

    /// Writes to a destination of your own.
    pub fn new(sink: impl AuditSink) -> Self {
        AuditSettings::default().sink(sink)
    }

    /// Has `signer` sign checkpoints from now on, and once more when the last clone is dropped. A log keeps the
    /// first signer that it is given. An agent or a client gives its SVID.
    pub fn sign_with(&self, signer: impl CheckpointSigner) {
        let Some(shared) = &self.0 else { return };
        if shared.agent_id.set(signer.id().clone()).is_err() {
            return;
        }
        shared.writer.lock().signer = Some(Box::new(signer));
        let (timer, dropped) = mpsc::channel();
        shared.timer.get_or_init(|| timer);
        let (log, interval) = (Arc::downgrade(shared), shared.settings.checkpoint_interval);
        let spawned = thread::Builder::new().name("weave-audit-signer".to_owned()).spawn(move || {
            while dropped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                if let Some(shared) = log.upgrade() {
                    shared.summarize(false);
                    shared.writer.lock().checkpoint().ok();
                }
            }
        });
        if let Err(error) = spawned {
            tracing::warn!(%error, "the audit log is not signed at intervals");
        }
    }

    /// Writes the summaries, signs if there is a signer and it has a key, and syncs a file. This blocks. The error
    /// says why the log cannot be written.
    pub fn checkpoint(&self) -> Result<(), String> {
        let Some(shared) = &self.0 else { return Ok(()) };
        shared.summarize(true);
        let signed = shared.writer.lock().checkpoint();
        signed.and(shared.syncer.iter().try_for_each(Syncer::sync).map_err(|error| error.to_string()))
    }

    /// Waits until the records so far are on the disk, if the log is a file. After an error, what `permit` allows
    /// must not be done.
    pub async fn sync(&self, permit: &Permit) -> Result<(), Refusal> {
        let Some(syncer) = self.0.as_ref().and_then(|shared| shared.syncer.clone()) else { return Ok(()) };
        let synced = tokio::task::spawn_blocking(move || syncer.sync()).await.map_err(io::Error::other);
        synced.flatten().map_err(|error| unaudited(permit.decision_id(), format!("the audit log: {error}")))
    }

    /// Whether records can be written; if not, why.
    ///
    /// After a failure this tries to record the last refusal that it caused, so an agent that was taken out of
    /// service becomes healthy again without any call.
    pub fn health(&self) -> Result<(), String> {
        self.0.as_ref().map_or(Ok(()), |shared| shared.catch_up())
    }

    /// How many records this log has written, checkpoints included.
    pub fn records_written(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.counters.written.load(Relaxed))
    }

    /// How many of those are known to be on the disk. It stays 0 unless the log is a file.
    pub fn records_synced(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.counters.synced.load(Relaxed))
    }

    /// How many tries to write have failed.
    pub fn write_failures(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.counters.failures.load(Relaxed))
    }

    /// Whether the record of an approval is to hold what was approved. See [`AuditSettings::include_approvals`].
    pub fn includes_approvals(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|shared| shared.settings.include_approvals.unwrap_or(shared.syncer.is_some()))
    }

    /// Whether the record of the decision that gave `permit` may have a payload.
    pub fn may_have_payload(&self, permit: &Permit) -> bool {
        self.0
            .as_ref()
            .is_some_and(|shared| shared.settings.include_arguments || permit.verdict.may_quote_payload())
    }

    /// Gives the record's size in bytes.
    async fn write(&self, record: Record<'_>) -> Result<usize, Refusal> {
        let Some(shared) = &self.0 else { return Ok(0) };
        let unaudited = |detail| unaudited(record.decision_id(), detail);
        let record = if shared.settings.include_arguments { record.with_arguments() } else { record };
        let json = record.encode().map_err(|error| unaudited(error.to_string()))?;
        let length = json.len();
        shared.write(json).await.map(|()| length).map_err(|problem| {
            let refusal = unaudited(problem.clone());
            // One that is too long to be written must not stay in the way of all others.
            let owed = record.overruled_by(&refusal).encode().ok();
            shared
                .writer
                .lock()
                .count_refusal(problem, owed.filter(|owed| owed.len() < link::MAX_LINE_BYTES / 2));
            refusal
        })
    }

    fn of(store: Store, settings: AuditSettings) -> Self {
        Self::counted(store, settings, Arc::default())
    }

    fn counted(store: Store, settings: AuditSettings, counters: Arc<Counters>) -> Self {
        let is_sink = matches!(store, Store::Sink(_));
        let writer = Writer::new(store, settings.clone(), counters.clone());
        let (syncer, writer) = (writer.syncer().cloned(), Mutex::new(writer));
        let (queue, summaries, agent_id, timer) = Default::default();
        Self(Some(Arc::new(Shared {
            writer,
            queue,
            is_sink,
            settings,
            counters,
            syncer,
            summaries,
            agent_id,
            timer,
        })))
    }
}

impl Shared {
    /// Writes what is owed, and says whether the log can be written. It does not wait for a write that is held up.
    fn catch_up(&self) -> Result<(), String> {
        match self.writer.try_lock_for(BRIEF_WAIT) {
            Some(mut writer) => writer.catch_up(),
            None if self.counters.is_behind.load(Relaxed) => Err("cannot write the audit log".into()),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for AuditLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuditLog").field("on", &self.0.is_some()).finish_non_exhaustive()
    }
}

fn unaudited(decision_id: &str, detail: String) -> Refusal {
    let verdict = Box::new(Verdict::failed(detail));
    Refusal::new(decision_id.to_owned(), RefusalKind::Unaudited, verdict)
}

fn to_json(record: &impl serde::Serialize) -> serde_json::Result<Vec<u8>> {
    let mut json = Vec::with_capacity(USUAL_RECORD_BYTES);
    serde_json::to_writer(&mut json, record)?;
    Ok(json)
}
