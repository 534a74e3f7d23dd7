//! The process's log: `tracing` events as bounded lines, written by a thread that nobody waits for.
//!
//! ```
//! use weave_telemetry::logs::{LogSettings, Logs};
//!
//! let logs = Logs::new(LogSettings::default());
//! logs.install();
//! tracing::info!(books = 3, "shelved");
//! logs.flush();
//! ```

mod capture;
mod history;
mod line;
mod record;
mod settings;
mod tap;
mod variables;
mod writer;

use std::{
    fmt,
    io::Write,
    sync::{Arc, OnceLock},
};

use tracing::Subscriber;
use tracing_subscriber::{Layer, layer::SubscriberExt, registry::LookupSpan, util::SubscriberInitExt};

use self::{
    capture::Capture,
    history::Histories,
    tap::Taps,
    writer::{Stream, Writer},
};
pub use self::{
    history::{LogHistory, LogPage, LogQuery, TailTooLong},
    record::{LogLevel, LogRecord, UnknownLogLevel},
    settings::{LogFormat, LogOutput, LogSettings},
    tap::LogTap,
};

static GLOBAL: OnceLock<Logs> = OnceLock::new();

/// How many records [the process's log](Logs::global) has [dropped](Logs::dropped).
pub fn dropped_log_records() -> u64 {
    Logs::global().map_or(0, Logs::dropped)
}

/// A log: its output, its recent records and its taps. Cheap to clone.
#[derive(Clone)]
pub struct Logs(Arc<Parts>);

struct Parts {
    settings: LogSettings,
    writer: Option<Writer>,
    histories: Option<Histories>,
    taps: Arc<Taps>,
}

impl Logs {
    /// A log that writes where `settings` say. It gets no records until it is [installed](Self::install).
    pub fn new(settings: LogSettings) -> Self {
        let stream = match settings.output {
            LogOutput::Stdout => Some(Stream::Stdout),
            LogOutput::Stderr => Some(Stream::Stderr),
            LogOutput::Off => None,
        };
        Self::with(stream, settings)
    }

    /// A log that writes to `output`, a line at a time, in place of [`LogSettings::output`].
    pub fn writing_to(output: impl Write + Send + 'static, settings: LogSettings) -> Self {
        Self::with(Some(Stream::Given(Box::new(output))), settings)
    }

    /// The log that this process has [installed](Self::install) or [adopted](Self::adopt).
    pub fn global() -> Option<&'static Self> {
        GLOBAL.get()
    }

    /// Makes this the process's log and its `tracing` subscriber. False if there is a subscriber already.
    pub fn install(&self) -> bool {
        let subscriber =
            tracing_subscriber::registry().with(self.layer()).with(capture::filter(self.0.settings.level));
        subscriber.try_init().is_ok() && self.adopt()
    }

    /// Makes this the process's log, for a program that has put its [`layer`](Self::layer) in a subscriber of its
    /// own. False if there is one already.
    pub fn adopt(&self) -> bool {
        GLOBAL.set(self.clone()).is_ok()
    }

    /// What feeds this log from a subscriber. It hides nothing from other layers.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        Capture(self.clone())
    }

    /// Calls `tap` with each record until the guard is dropped.
    ///
    /// It runs on the thread that logs, so it must not block. What it logs itself reaches no tap.
    pub fn tap(&self, tap: impl Fn(&LogRecord) + Send + Sync + 'static) -> LogTap {
        self.0.taps.add(Arc::new(tap))
    }

    /// The recent records of the agent with this SPIFFE ID, unless [none are kept](LogSettings::serve).
    ///
    /// Records that name no agent are the first agent's, until a second one is asked for. Then they are nobody's.
    pub fn history(&self, agent: &str) -> Option<LogHistory> {
        Some(self.0.histories.as_ref()?.of(agent))
    }

    /// How many records did not reach the output, because the queue was full or a write failed.
    pub fn dropped(&self) -> u64 {
        self.0.writer.as_ref().map_or(0, Writer::dropped)
    }

    /// Blocks until the queue is empty, or for [`LogSettings::queue_flush`]. False if lines are left.
    ///
    /// Call it last: lines that are still queued end with the process.
    pub fn flush(&self) -> bool {
        self.0.writer.as_ref().is_none_or(|writer| writer.flush(self.0.settings.queue_flush))
    }

    fn with(stream: Option<Stream>, settings: LogSettings) -> Self {
        let settings = settings.clamped();
        let writer = stream.map(|stream| Writer::start(stream, &settings));
        let histories = settings.serve.then(|| Histories::new(&settings));
        Self(Arc::new(Parts { settings, writer, histories, taps: Arc::default() }))
    }

    fn publish(&self, record: LogRecord) {
        let Parts { settings, writer, histories, taps } = &*self.0;
        taps.call(&record);
        let history = histories.as_ref().and_then(|all| all.keeping(record.agent.as_deref()));
        if writer.is_none() && history.is_none() {
            return;
        }
        let labels = history::Labels::of(&record);
        let (record, json) = line::fit(record, settings.max_line_bytes);
        if let Some(history) = history {
            history.push(labels, &json);
        }
        if let Some(writer) = writer {
            writer.push(line::formatted(&record, json, settings.format));
        }
    }
}

impl fmt::Debug for Logs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Logs").field("settings", &self.0.settings).finish_non_exhaustive()
    }
}
