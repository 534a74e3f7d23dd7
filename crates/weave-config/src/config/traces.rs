//! The export of traces from its configuration.

use weave_agent::{AgentBuilder, OutboundSettings};

use super::Config;
use crate::ConfigError;

#[cfg(feature = "otlp")]
impl Config {
    /// Has the agent export its spans, if it is to.
    pub(super) fn with_traces(&self, builder: AgentBuilder) -> Result<AgentBuilder, ConfigError> {
        let Some((spans, export)) = self.traces()? else { return Ok(builder) };
        Ok(builder.observer(spans).service(export))
    }

    /// The same for a client. It has no stop, so the export ends once its last clone is dropped.
    pub(super) fn with_client_traces(
        &self,
        settings: OutboundSettings,
    ) -> Result<OutboundSettings, ConfigError> {
        let Some((spans, export)) = self.traces()? else { return Ok(settings) };
        tokio::spawn(export.0.run(std::future::pending()));
        Ok(settings.observer(spans))
    }

    fn traces(
        &self,
    ) -> Result<Option<(std::sync::Arc<crate::spans::Spans>, crate::spans::Export)>, ConfigError> {
        let Some(section) = &self.sections.observability.tracing else { return Ok(None) };
        let opened = self.blamed(section.open(self.name(), &self.id, self.directory()))?;
        Ok(opened.map(|(queue, exporter)| {
            let spans = crate::spans::Spans { agent_name: self.name().to_owned(), queue };
            (spans.into(), crate::spans::Export(exporter))
        }))
    }
}

/// A configuration that asks for traces was refused when it was read.
#[cfg(not(feature = "otlp"))]
impl Config {
    pub(super) fn with_traces(&self, builder: AgentBuilder) -> Result<AgentBuilder, ConfigError> {
        Ok(builder)
    }

    pub(super) fn with_client_traces(
        &self,
        settings: OutboundSettings,
    ) -> Result<OutboundSettings, ConfigError> {
        Ok(settings)
    }
}
