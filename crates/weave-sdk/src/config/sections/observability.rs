//! `observability`: the log.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Deserialize;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::{
    problem::{Checked, Problem},
    value::{Count, choice, section},
};

choice!(LogLevel { Debug = "debug", Info = "info", Warning = "warning" | "warn", Error = "error", Critical = "critical" });
choice!(LogFormat { Json = "json", Text = "text" });
choice!(Exporter { Otlp = "otlp" } refuse {
    "jaeger" | "zipkin" => "exporters other than OTLP are not offered; a collector can translate it",
});

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Observability {
    /// The log on standard error.
    #[serde(deserialize_with = "section")]
    logging: Logging,
    /// Accepted only with `enabled: false`.
    metrics: Option<Metrics>,
    /// Accepted only with `enabled: false`.
    tracing: Option<Tracing>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Logging {
    /// The least that is logged. Default: info.
    level: Option<LogLevel>,
    /// One JSON object a line (the default), or text.
    format: Option<LogFormat>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
struct Metrics {
    /// Must be false.
    enabled: Option<bool>,
    /// Where metrics would be served.
    #[serde(rename = "host")]
    _host: Option<String>,
    /// The port for metrics.
    #[serde(rename = "port")]
    _port: Option<Count<1, 65_535>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
struct Tracing {
    /// Must be false.
    enabled: Option<bool>,
    /// How traces would be sent.
    #[serde(rename = "exporter")]
    _exporter: Option<Exporter>,
    /// Where traces would be sent.
    #[serde(rename = "endpoint")]
    _endpoint: Option<String>,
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

impl Observability {
    /// Logs to standard error, unless the program has installed a subscriber of its own.
    pub(crate) fn install_logging(&self) {
        let level = match self.logging.level.unwrap_or(LogLevel::Info) {
            LogLevel::Debug => Level::DEBUG,
            LogLevel::Info => Level::INFO,
            LogLevel::Warning => Level::WARN,
            LogLevel::Error | LogLevel::Critical => Level::ERROR,
        };
        // At the debug level h2 logs every frame, which would bury the rest.
        let filter = Targets::new().with_default(level).with_target("h2", level.min(Level::INFO));
        let lines = fmt::layer().with_writer(|| InertStderr).with_ansi(false);
        let lines = match self.logging.format.unwrap_or(LogFormat::Json) {
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
            LogFormat::Text => lines.boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).try_init().ok();
    }

    pub(super) fn validate(&self) -> Checked {
        let refusal = |key, what| {
            Err(Problem::new(
                key,
                format!("Weave exports no {what}; remove this section or set `enabled: false`"),
            ))
        };
        if self.metrics.as_ref().is_some_and(|metrics| metrics.enabled != Some(false)) {
            return refusal("observability.metrics", "metrics");
        }
        if self.tracing.as_ref().is_some_and(|tracing| tracing.enabled != Some(false)) {
            return refusal("observability.tracing", "traces");
        }
        Ok(())
    }
}
