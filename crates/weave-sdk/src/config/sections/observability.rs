//! `observability`: the log.

use std::io::{self, IsTerminal};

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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Observability {
    #[serde(deserialize_with = "section")]
    logging: Logging,
    metrics: Option<Metrics>,
    tracing: Option<Tracing>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Logging {
    level: Option<LogLevel>,
    format: Option<LogFormat>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
struct Metrics {
    enabled: Option<bool>,
    #[serde(rename = "host")]
    _host: Option<String>,
    #[serde(rename = "port")]
    _port: Option<Count<1, 65_535>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
struct Tracing {
    enabled: Option<bool>,
    #[serde(rename = "exporter")]
    _exporter: Option<Exporter>,
    #[serde(rename = "endpoint")]
    _endpoint: Option<String>,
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
        let lines = fmt::layer().with_writer(io::stderr);
        let lines = match self.logging.format.unwrap_or(LogFormat::Json) {
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
            LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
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
