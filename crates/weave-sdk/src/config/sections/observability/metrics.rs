//! `observability.metrics`: metrics and probes.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{
    problem::{Checked, Problem},
    value::Count,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
pub(crate) struct Metrics {
    /// Must be false.
    enabled: Option<bool>,
    /// Where metrics would be served.
    #[serde(rename = "host")]
    _host: Option<String>,
    /// The port for metrics.
    #[serde(rename = "port")]
    _port: Option<Count<1, 65_535>>,
}

impl Metrics {
    pub(super) fn validate(&self) -> Checked {
        if self.enabled != Some(false) {
            let why = "Weave exports no metrics; remove this section or set `enabled: false`";
            return Err(Problem::new("observability.metrics", why));
        }
        Ok(())
    }
}
