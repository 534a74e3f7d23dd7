//! `observability`: logs, metrics and traces.

mod logging;
mod metrics;
mod tracing;

use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::metrics::Metrics;
use self::{logging::Logging, tracing::Tracing};
use crate::config::{problem::Checked, value::section};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Observability {
    /// The log.
    #[serde(deserialize_with = "section")]
    pub(crate) logging: Logging,
    /// Prometheus metrics, and live and ready probes. Off without this section.
    pub(crate) metrics: Option<Metrics>,
    /// Where traces are sent. Without this section, none is.
    pub(crate) tracing: Option<Tracing>,
}

impl Observability {
    pub(super) fn validate(&self) -> Checked {
        self.logging.validate()?;
        self.tracing.iter().try_for_each(Tracing::validate)?;
        Ok(())
    }
}
