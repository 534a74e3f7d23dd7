//! Finished spans, sent to an OpenTelemetry collector through a queue that nobody waits for.
//!
//! ```no_run
//! use weave_telemetry::otlp::{OtlpProtocol, OtlpSettings};
//!
//! # async fn example() -> Result<(), weave_telemetry::otlp::OtlpError> {
//! let (queue, exporter) = OtlpSettings::new("library", OtlpProtocol::Grpc, "http://localhost:4317")?.open()?;
//! tokio::spawn(exporter.run(std::future::pending()));
//! # Ok(()) }
//! ```

mod exporter;
mod settings;
mod span;

pub use self::{
    exporter::{OtlpExporter, SpanQueue},
    settings::{OtlpError, OtlpProtocol, OtlpSettings},
    span::{FinishedSpan, SpanKind},
};
