//! `observability.tracing`: where traces are sent.
#![cfg_attr(
    not(feature = "otlp"),
    allow(dead_code, reason = "the keys are known, so that the error can name the feature")
)]

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
#[cfg(feature = "otlp")]
use weave_telemetry::otlp::{OtlpError, OtlpExporter, OtlpProtocol, OtlpSettings, SpanQueue};

use crate::config::{
    problem::{Checked, Problem},
    value::{Count, choice},
};

const SECTION: &str = "observability.tracing";

choice!(Exporter { Otlp = "otlp" } refuse {
    "jaeger" | "zipkin" => "exporters other than OTLP are not offered; a collector can translate it",
});
choice!(TraceProtocol { Grpc = "grpc", Http = "http" | "http/protobuf" });

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
pub(crate) struct Tracing {
    /// Whether spans are exported. Default: true, once the section is there.
    enabled: Option<bool>,
    /// How traces are sent. There is only OTLP.
    #[serde(rename = "exporter")]
    _exporter: Option<Exporter>,
    /// OTLP over gRPC (the default), or as protobuf over HTTP.
    protocol: Option<TraceProtocol>,
    /// The collector's URL. Default: http://localhost:4317, or port 4318 over HTTP.
    endpoint: Option<String>,
    /// The certificates to trust for an https endpoint, in place of the system's.
    ca_cert_path: Option<PathBuf>,
    /// The name that spans are shown under. Default: the agent's.
    service_name: Option<String>,
    /// The share of traces that are exported, from 0 to 1. Default: 1.
    sample_rate: Option<f64>,
    /// How many spans may wait for the collector. Default: 4096.
    queue_size: Option<Count<1, 1_000_000>>,
}

#[cfg(feature = "otlp")]
impl Tracing {
    pub(super) fn validate(&self) -> Checked {
        self.settings("").map(drop)
    }

    /// `None` if it is turned off.
    pub(crate) fn open(
        &self,
        name: &str,
        id: &weave_id::SpiffeId,
        directory: &std::path::Path,
    ) -> Checked<Option<(SpanQueue, OtlpExporter)>> {
        if self.enabled == Some(false) {
            return Ok(None);
        }
        let mut settings = self.settings(name)?.attribute("agent.spiffe_id", id.as_str());
        if let Some(path) = self.ca_cert_path.as_ref().map(|path| directory.join(path)) {
            // Written anew, since the exporter's parser passes over blocks that are not laid out as it expects.
            let roots =
                weave_identity::read_certificates(&path).map_err(|error| problem("ca_cert_path", error))?;
            settings =
                settings.ca_pem(roots.iter().map(weave_identity::certificate_pem).collect::<String>().into());
        }
        settings.open().map(Some).map_err(|error| match error {
            OtlpError::NoCertificate => problem("ca_cert_path", error),
            _ => Problem::new(SECTION, error),
        })
    }

    /// Reads no file.
    fn settings(&self, agent_name: &str) -> Checked<OtlpSettings> {
        let (protocol, usual) = match self.protocol.unwrap_or(TraceProtocol::Grpc) {
            TraceProtocol::Grpc => (OtlpProtocol::Grpc, "http://localhost:4317"),
            TraceProtocol::Http => (OtlpProtocol::Http, "http://localhost:4318"),
        };
        if self.service_name.as_ref().is_some_and(|name| name.trim().is_empty()) {
            return Err(problem("service_name", "must not be empty"));
        }
        let rate = self.sample_rate.unwrap_or(1.0);
        if !(0.0..=1.0).contains(&rate) {
            return Err(problem("sample_rate", "must be from 0 to 1"));
        }
        let service = self.service_name.as_deref().unwrap_or(agent_name);
        let settings = OtlpSettings::new(service, protocol, self.endpoint.as_deref().unwrap_or(usual))
            .map_err(|error| problem("endpoint", error))?;
        if self.ca_cert_path.is_some() && !settings.is_tls() {
            return Err(problem("ca_cert_path", "has no effect unless the endpoint is an https URL"));
        }
        Ok(self
            .queue_size
            .map(Count::size)
            .into_iter()
            .fold(settings.sample_rate(rate), OtlpSettings::queue_size))
    }
}

#[cfg(not(feature = "otlp"))]
impl Tracing {
    pub(super) fn validate(&self) -> Checked {
        if self.enabled == Some(false) { Ok(()) } else { Err(Problem::needs_feature(SECTION, "otlp")) }
    }
}

fn problem(key: &str, message: impl std::fmt::Display) -> Problem {
    Problem::new(format!("{SECTION}.{key}"), message)
}
