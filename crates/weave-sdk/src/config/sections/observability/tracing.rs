//! `observability.tracing`: where traces are sent.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{
    problem::{Checked, Problem},
    value::choice,
};

choice!(Exporter { Otlp = "otlp" } refuse {
    "jaeger" | "zipkin" => "exporters other than OTLP are not offered; a collector can translate it",
});

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
pub(crate) struct Tracing {
    /// Must be false.
    enabled: Option<bool>,
    /// How traces would be sent.
    #[serde(rename = "exporter")]
    _exporter: Option<Exporter>,
    /// Where traces would be sent.
    #[serde(rename = "endpoint")]
    _endpoint: Option<String>,
}

impl Tracing {
    pub(super) fn validate(&self) -> Checked {
        if self.enabled != Some(false) {
            let why = "Weave exports no traces; remove this section or set `enabled: false`";
            return Err(Problem::new("observability.tracing", why));
        }
        Ok(())
    }
}
