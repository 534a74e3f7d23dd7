mod checkpoint;
mod event;
mod file;
mod link;
mod record;
mod recorded;
mod rotated;
mod settings;
mod stream;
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

pub(crate) use self::record::Record;
#[cfg(feature = "rego")]
pub(crate) use self::recorded::Decision;
use self::writer::{Counters, Store, Writer};
pub use self::{
    checkpoint::{CheckpointChecker, CheckpointSigner},
    event::AuditCause,
    record::Decider,
    recorded::{InvalidRecord, RecordedDecision},
    rotated::audit_files,
    settings::AuditSettings,
    verify::{AuditFault, AuditFaultKind, AuditPlace, AuditReport, AuditVerifier},
};
use crate::{Refusal, RefusalKind, Verdict};

const USUAL_RECORD_BYTES: usize = 1024;

/// Where every decision is written, as one JSON object a line, each with the hash of the one before.
/// Cheap to clone.
///
/// These constructors take the default [`AuditSettings`].
#[derive(Clone)]
pub struct AuditLog(Option<Arc<Shared>>);

struct Shared {
    writer: Mutex<Writer>,
    settings: AuditSettings,
    counters: Arc<Counters>,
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
                Self(log.upgrade()).checkpoint().ok();
            }
        });
        if let Err(error) = spawned {
            tracing::warn!(%error, "the audit log is not signed at intervals");
        }
    }

    /// Signs what has been written, if there is a signer and it has a key. The error says why the log cannot be
    /// written.
    pub fn checkpoint(&self) -> Result<(), String> {
        self.0.as_ref().map_or(Ok(()), |shared| shared.writer.lock().checkpoint())
    }

    /// Whether records can be written; if not, why.
    ///
    /// After a failure this tries to record the last refusal that it caused, so an agent that was taken out of
    /// service becomes healthy again without any call.
    pub fn health(&self) -> Result<(), String> {
        self.0.as_ref().map_or(Ok(()), |shared| shared.writer.lock().catch_up())
    }

    /// How many records this log has written, checkpoints included.
    pub fn records_written(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.counters.written.load(Relaxed))
    }

    /// How many tries to write have failed.
    pub fn write_failures(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.counters.failures.load(Relaxed))
    }

    pub(crate) fn write(&self, record: Record<'_>) -> Result<(), Refusal> {
        let Some(shared) = &self.0 else { return Ok(()) };
        let unaudited = |detail| Refusal {
            decision_id: record.decision_id().to_owned(),
            kind: RefusalKind::Unaudited,
            verdict: Box::new(Verdict::failed(detail)),
        };
        let record = if shared.settings.include_arguments { record.with_arguments() } else { record };
        let json = to_json(&record).map_err(|error| unaudited(error.to_string()))?;
        let mut writer = shared.writer.lock();
        writer.write(&json).map_err(|problem| {
            let refusal = unaudited(problem.clone());
            // One that is too long to be written must not stay in the way of all others.
            let owed = to_json(&record.overruled_by(&refusal)).ok();
            writer.count_refusal(problem, owed.filter(|owed| owed.len() < link::MAX_LINE_BYTES / 2));
            refusal
        })
    }

    fn of(store: Store, settings: AuditSettings) -> Self {
        let counters = Arc::<Counters>::default();
        let writer = Mutex::new(Writer::new(store, settings.clone(), counters.clone()));
        let (agent_id, timer) = Default::default();
        Self(Some(Arc::new(Shared { writer, settings, counters, agent_id, timer })))
    }
}

impl fmt::Debug for AuditLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuditLog").field("on", &self.0.is_some()).finish_non_exhaustive()
    }
}

fn to_json(record: &impl serde::Serialize) -> serde_json::Result<Vec<u8>> {
    let mut json = Vec::with_capacity(USUAL_RECORD_BYTES);
    serde_json::to_writer(&mut json, record)?;
    Ok(json)
}
