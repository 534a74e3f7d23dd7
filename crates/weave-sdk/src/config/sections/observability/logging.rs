//! `observability.logging`: the log.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Deserialize;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::value::choice;

choice!(LogLevel { Debug = "debug", Info = "info", Warning = "warning" | "warn", Error = "error", Critical = "critical" });
choice!(LogFormat { Json = "json", Text = "text" });

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Logging {
    /// The least that is logged. Default: info.
    level: Option<LogLevel>,
    /// One JSON object a line (the default), or text.
    format: Option<LogFormat>,
}

/// Writes control characters as JSON would, since a log line may quote a peer and be read on a terminal.
struct InertStderr;

impl Write for InertStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut inert = Vec::with_capacity(line.len());
        for character in String::from_utf8_lossy(line).chars() {
            match character.is_control() && character != '\n' {
                true => write!(inert, "\\u{:04x}", u32::from(character))?,
                false => inert.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        io::stderr().write_all(&inert).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Logging {
    /// Logs to standard error, unless the program has installed a subscriber of its own.
    pub(crate) fn install(&self) {
        let level = match self.level.unwrap_or(LogLevel::Info) {
            LogLevel::Debug => Level::DEBUG,
            LogLevel::Info => Level::INFO,
            LogLevel::Warning => Level::WARN,
            LogLevel::Error | LogLevel::Critical => Level::ERROR,
        };
        // At the debug level h2 logs every frame, which would bury the rest.
        let filter = Targets::new().with_default(level).with_target("h2", level.min(Level::INFO));
        let lines = fmt::layer().with_writer(|| InertStderr).with_ansi(false);
        let lines = match self.format.unwrap_or(LogFormat::Json) {
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
            LogFormat::Text => lines.boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).try_init().ok();
    }
}
