//! Where spans go, and the client that takes them there.

use std::{error::Error, time::Duration};

use opentelemetry::KeyValue;
use opentelemetry_otlp::{
    Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig},
};
use opentelemetry_sdk::{Resource, trace::SpanExporter as _};
use reqwest::Url;

use super::{OtlpExporter, SpanQueue, exporter};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const HTTP_PATH: &str = "/v1/traces";

/// How spans travel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OtlpProtocol {
    /// OTLP over gRPC, usually on port 4317.
    Grpc,
    /// OTLP as protobuf over HTTP, usually on port 4318.
    Http,
}

/// One service's export.
#[derive(Debug, Clone)]
#[must_use]
pub struct OtlpSettings {
    service: String,
    attributes: Vec<KeyValue>,
    protocol: OtlpProtocol,
    endpoint: Url,
    ca_pem: Option<Vec<u8>>,
    sample_rate: f64,
    queue_size: usize,
}

/// Why spans cannot be exported as set up. A collector that is down is no such reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OtlpError {
    /// The endpoint is unfit.
    #[error("{0}")]
    Endpoint(&'static str),
    /// What was given as the CA is not one.
    #[error("holds no PEM certificate")]
    NoCertificate,
    /// No client could be made.
    #[error("cannot make an OTLP client: {0}")]
    Client(Box<dyn Error + Send + Sync>),
}

impl OtlpSettings {
    /// Sends the spans of `service` to an `http` or `https` URL. Over HTTP, one with no path gets `/v1/traces`.
    pub fn new(
        service: impl Into<String>,
        protocol: OtlpProtocol,
        endpoint: &str,
    ) -> Result<Self, OtlpError> {
        let mut endpoint = (Url::parse(endpoint).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(OtlpError::Endpoint("must be an http or https URL, such as http://localhost:4317"))?;
        let has_user = !endpoint.username().is_empty() || endpoint.password().is_some();
        if has_user || endpoint.query().is_some() || endpoint.fragment().is_some() {
            return Err(OtlpError::Endpoint("must have no user, query or fragment"));
        }
        match (protocol, endpoint.path()) {
            (OtlpProtocol::Http, "/") => endpoint.set_path(HTTP_PATH),
            (OtlpProtocol::Http, _) | (OtlpProtocol::Grpc, "/") => {}
            (OtlpProtocol::Grpc, _) => return Err(OtlpError::Endpoint("must have no path with gRPC")),
        }
        Ok(Self {
            service: service.into(),
            attributes: Vec::new(),
            protocol,
            endpoint,
            ca_pem: None,
            sample_rate: 1.0,
            queue_size: 4096,
        })
    }

    /// Describes the service further.
    pub fn attribute(mut self, key: &'static str, value: impl Into<String>) -> Self {
        self.attributes.push(KeyValue::new(key, value.into()));
        self
    }

    /// Trusts these certificates alone for an `https` endpoint, in place of the system's.
    pub fn ca_pem(self, pem: Vec<u8>) -> Self {
        Self { ca_pem: Some(pem), ..self }
    }

    /// The share of traces that [`SpanQueue::samples`], from 0 to 1; all by default.
    pub fn sample_rate(self, sample_rate: f64) -> Self {
        Self { sample_rate, ..self }
    }

    /// How many spans may wait; 4,096 by default.
    pub fn queue_size(self, spans: usize) -> Self {
        Self { queue_size: spans.max(1), ..self }
    }

    /// Whether the endpoint is an `https` one.
    pub fn is_tls(&self) -> bool {
        self.endpoint.scheme() == "https"
    }

    /// The two ends of the queue. It needs a Tokio runtime, and connects to nothing yet.
    pub fn open(self) -> Result<(SpanQueue, OtlpExporter), OtlpError> {
        let roots = self.ca_pem.as_deref().map(certificates).transpose()?;
        let client = match self.protocol {
            OtlpProtocol::Grpc => self.grpc_client(),
            OtlpProtocol::Http => self.http_client(roots),
        };
        let mut client = client.map_err(OtlpError::Client)?;
        let resource = Resource::builder().with_service_name(self.service).with_attributes(self.attributes);
        client.set_resource(&resource.build());
        Ok(exporter::queue(client, self.endpoint.into(), self.queue_size, self.sample_rate))
    }

    fn grpc_client(&self) -> Result<SpanExporter, Box<dyn Error + Send + Sync>> {
        let tls = self.is_tls().then(|| match &self.ca_pem {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        });
        let builder =
            tls.into_iter().fold(SpanExporter::builder().with_tonic(), |it, tls| it.with_tls_config(tls));
        Ok(builder.with_endpoint(self.endpoint.as_str()).with_timeout(REQUEST_TIMEOUT).build()?)
    }

    fn http_client(
        &self,
        roots: Option<Vec<reqwest::Certificate>>,
    ) -> Result<SpanExporter, Box<dyn Error + Send + Sync>> {
        // A proxy or a redirect would choose the collector in our place.
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        // Plain HTTP must work on a system that has no roots.
        let roots = roots.or_else(|| (!self.is_tls()).then(Vec::new));
        let http = roots.into_iter().fold(http, |http, roots| http.tls_certs_only(roots));
        Ok(SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_http_client(http.timeout(REQUEST_TIMEOUT).build()?)
            .with_endpoint(self.endpoint.as_str())
            .with_timeout(REQUEST_TIMEOUT)
            .build()?)
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<reqwest::Certificate>, OtlpError> {
    reqwest::Certificate::from_pem_bundle(pem)
        .ok()
        .filter(|all| !all.is_empty())
        .ok_or(OtlpError::NoCertificate)
}
