//! `observability.logging`: the log.

use std::env;

use schemars::JsonSchema;
use serde::Deserialize;
use weave_id::{PeerPattern, SpiffeId};
use weave_telemetry::logs::{LogFormat, LogHistory, LogLevel, LogOutput, LogSettings, Logs};

use crate::config::{
    problem::{Checked, Problem},
    value::{Count, Parsed, Seconds, choice},
};

choice!(Level { Debug = "debug", Info = "info", Warning = "warning" | "warn", Error = "error", Critical = "critical" });
choice!(Format { Json = "json", Text = "text" });
choice!(Output { Stdout = "stdout", Stderr = "stderr" });

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Logging {
    /// The least that is logged. Default: info.
    level: Option<Level>,
    /// One JSON object a line (the default), or text.
    format: Option<Format>,
    /// Where lines go. Default: stdout.
    output: Option<Output>,
    /// With false, no line goes to standard output. Records are still served and sent to the hub. Default: true.
    stdout: Option<bool>,
    /// With false, whoever logs waits for the output, and no line is dropped. Default: true.
    queue: Option<bool>,
    /// How many lines may wait for the output before the oldest is dropped. Default: 1024.
    queue_size: Option<Count<1, 1_048_576>>,
    /// How long a process that is ending waits for its queued lines to be written. Default: 2.
    queue_flush_seconds: Option<Seconds<0>>,
    /// The longest line. A longer record is cut, and stays valid JSON. Default: 16384.
    max_line_bytes: Option<Count<256, 1_048_576>>,
    /// Whether recent records are kept, for `weave logs` to read. Default: true.
    serve: Option<bool>,
    /// Peer patterns. Beside the agent itself, only an ID that fits one can read its log, and policy must agree.
    readers: Option<Vec<Parsed<PeerPattern>>>,
    /// How much is kept for `weave logs`. Default: 4194304.
    buffer_bytes: Option<Count<1024, 268_435_456>>,
    /// The longest tail that `weave logs` may ask for. Default: 50000.
    max_tail_lines: Option<Count>,
}

impl Logging {
    pub(super) fn validate(&self) -> Checked {
        let refuse = |key: &str, why: &str| Err(Problem::new(format!("observability.logging.{key}"), why));
        if self.stdout == Some(true) && self.output == Some(Output::Stderr) {
            return refuse("stdout", "has no effect with `output: stderr`");
        }
        if self.queue_flush_seconds.is_some_and(|wait| wait.0.as_secs_f64() > 3600.0) {
            return refuse("queue_flush_seconds", "must be from 0 to 3600 seconds");
        }
        let dependents = [
            ("queue_size", self.queue_size.is_some(), "queue", self.queue),
            ("queue_flush_seconds", self.queue_flush_seconds.is_some(), "queue", self.queue),
            ("buffer_bytes", self.buffer_bytes.is_some(), "serve", self.serve),
            ("max_tail_lines", self.max_tail_lines.is_some(), "serve", self.serve),
        ];
        match dependents.into_iter().find(|(_, is_set, _, switch)| *is_set && *switch == Some(false)) {
            Some((key, _, switch, _)) => refuse(key, &format!("has no effect with `{switch}: false`")),
            None => Ok(()),
        }
    }

    /// Starts the log, unless the program has installed a subscriber of its own.
    pub(crate) fn install(&self) {
        let (settings, warnings) = self.settings();
        if Logs::new(settings).install() {
            warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
    }

    /// What `agent` serves of the process's log.
    pub(crate) fn history(&self, agent: &SpiffeId) -> Option<LogHistory> {
        // Asked for even if it is not served: the log must know that the process is shared.
        Logs::global()?.history(agent.as_str()).filter(|_| self.settings().0.serve)
    }

    pub(crate) fn readers(&self) -> Vec<PeerPattern> {
        self.readers.iter().flatten().map(|pattern| pattern.0.clone()).collect()
    }

    /// This section under the `WEAVE_LOG_*` variables, and warnings about those.
    pub(crate) fn settings(&self) -> (LogSettings, Vec<String>) {
        let mut settings = LogSettings::default();
        settings.level = match self.level {
            Some(Level::Debug) => LogLevel::Debug,
            Some(Level::Info) | None => LogLevel::Info,
            Some(Level::Warning) => LogLevel::Warn,
            Some(Level::Error | Level::Critical) => LogLevel::Error,
        };
        settings.format = if self.format == Some(Format::Text) { LogFormat::Text } else { LogFormat::Json };
        settings.output = match (self.output, self.stdout) {
            (Some(Output::Stderr), _) => LogOutput::Stderr,
            (_, Some(false)) => LogOutput::Off,
            _ => LogOutput::Stdout,
        };
        settings.queue = self.queue.unwrap_or(settings.queue);
        settings.queue_size = self.queue_size.map_or(settings.queue_size, Count::size);
        settings.queue_flush = self.queue_flush_seconds.map_or(settings.queue_flush, |wait| wait.0);
        settings.max_line_bytes = self.max_line_bytes.map_or(settings.max_line_bytes, Count::size);
        settings.serve = self.serve.unwrap_or(settings.serve);
        settings.buffer_bytes = self.buffer_bytes.map_or(settings.buffer_bytes, Count::size);
        settings.max_tail_lines = self.max_tail_lines.map_or(settings.max_tail_lines, Count::size);
        let warnings =
            settings.apply_variables(|name| Some(env::var_os(name)?.to_string_lossy().into_owned()));
        (settings, warnings)
    }
}
