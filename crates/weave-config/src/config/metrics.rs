//! Metrics and probes from their configuration.

use weave_telemetry::metrics::MetricsListener;

use super::{Config, sections::Metrics};
use crate::{ConfigError, metrics::AgentMetrics};

impl Config {
    /// The agent's place on `given`, or else on the configured port, if there is one.
    pub(super) async fn metrics(
        &self,
        given: Option<MetricsListener>,
    ) -> Result<Option<AgentMetrics>, ConfigError> {
        let listener = match given {
            Some(listener) => Some(listener),
            None => self.metrics_listener().await?,
        };
        let max_peers = Metrics::max_peers(self.sections.observability.metrics.as_ref());
        Ok(listener.map(|listener| AgentMetrics::new(&listener, self.name(), max_peers)))
    }

    /// Opens the configured port, if there is one.
    pub(crate) async fn metrics_listener(&self) -> Result<Option<MetricsListener>, ConfigError> {
        let Some(address) = self.metrics_addr() else { return Ok(None) };
        let bound = MetricsListener::bind(address).await;
        let listener = self.blamed(bound.map_err(|error| Metrics::unusable(address, &error)))?;
        tracing::info!(url = %format_args!("http://{}/metrics", listener.local_addr()), "serving metrics");
        Ok(Some(listener))
    }
}
