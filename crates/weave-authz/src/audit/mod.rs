mod event;
mod file;
mod record;
mod recorded;

use std::{
    fmt,
    io::{self, Write},
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
};

use parking_lot::Mutex;

pub(crate) use self::record::Record;
#[cfg(feature = "rego")]
pub(crate) use self::recorded::Decision;
pub use self::{
    record::Decider,
    recorded::{InvalidRecord, RecordedDecision},
};
use crate::{Refusal, RefusalKind, Verdict};

/// Where every decision is written, as one JSON object a line. Cheap to clone.
#[derive(Clone)]
pub struct AuditLog(Option<Arc<Mutex<Writer>>>);

/// A destination for audit records.
pub trait AuditSink: Send + 'static {
    /// Stores one record, which ends with a newline. An error refuses the call.
    ///
    /// Records arrive one at a time, on the thread that serves the call, so this must be quick.
    fn write(&mut self, line: &[u8]) -> io::Result<()>;
}

impl AuditLog {
    /// Appends to a file, which is created for its owner alone, along with any missing directories.
    ///
    /// If the file is removed or renamed, a new one is begun within a second.
    pub fn file(path: impl AsRef<Path>) -> io::Result<Self> {
        file::FileSink::open(path.as_ref()).map(Self::new)
    }

    /// Writes to standard output.
    pub fn stdout() -> Self {
        Self::new(Stream(io::stdout()))
    }

    /// Writes to standard error.
    pub fn stderr() -> Self {
        Self::new(Stream(io::stderr()))
    }

    /// Writes nothing. For development only.
    pub fn off() -> Self {
        Self(None)
    }

    /// Writes to a destination of your own.
    pub fn new(sink: impl AuditSink) -> Self {
        Self(Some(Arc::new(Mutex::new(Writer { sink: Box::new(sink), unwritten: None }))))
    }

    /// Whether records can be written; if not, why.
    ///
    /// After a failure this tries to record the last refusal that it caused, so an agent that was taken out of
    /// service becomes healthy again without any call.
    pub fn health(&self) -> Result<(), String> {
        let Some(writer) = &self.0 else { return Ok(()) };
        let mut writer = writer.lock();
        writer.unwritten.clone().map_or(Ok(()), |line| writer.write(&line))
    }

    pub(crate) fn write(&self, record: Record<'_>) -> Result<(), Refusal> {
        let Some(writer) = &self.0 else { return Ok(()) };
        let unaudited = |detail| Refusal {
            decision_id: record.decision_id().to_owned(),
            kind: RefusalKind::Unaudited,
            verdict: Box::new(Verdict::failed(detail)),
        };
        let line = record.to_line().map_err(|error| unaudited(error.to_string()))?;
        let mut writer = writer.lock();
        writer.write(&line).map_err(|problem| {
            if writer.unwritten.is_none() {
                tracing::error!(problem, "calls are refused until the audit log can be written");
            }
            let refusal = unaudited(problem);
            writer.unwritten = record.overruled_by(&refusal).to_line().ok();
            refusal
        })
    }
}

impl fmt::Debug for AuditLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuditLog").field("on", &self.0.is_some()).finish_non_exhaustive()
    }
}

struct Writer {
    sink: Box<dyn AuditSink>,
    /// The record of the latest call that was refused for want of audit, until any write succeeds.
    unwritten: Option<Vec<u8>>,
}

impl Writer {
    fn write(&mut self, line: &[u8]) -> Result<(), String> {
        catch_unwind(AssertUnwindSafe(|| self.sink.write(line)))
            .unwrap_or_else(|_| Err(io::Error::other("the sink panicked")))
            .map_err(|error| format!("cannot write the audit log: {error}"))?;
        if self.unwritten.take().is_some() {
            tracing::info!("the audit log can be written again");
        }
        Ok(())
    }
}

struct Stream<W>(W);

impl<W: Write + Send + 'static> AuditSink for Stream<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        self.0.write_all(line)?;
        self.0.flush()
    }
}
