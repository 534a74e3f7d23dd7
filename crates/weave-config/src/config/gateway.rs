//! A gateway from its configuration.

use weave_gateway::{Error, Gateway, GatewaySettings};

use super::{Config, problem::Problem, sections::gateway_problem};
use crate::SetupError;

impl Config {
    /// The `gateway` section, if there is one. An [`Agent`](crate::Agent) then serves it.
    pub fn gateway(&self) -> Option<GatewaySettings> {
        // Reading has checked the section.
        let mut settings = self.sections.gateway.as_ref()?.settings(self.directory()).ok()?;
        settings.hub = self.hub_id.clone();
        Some(settings)
    }

    pub(super) async fn bind_gateway(&self) -> Result<Option<Gateway>, SetupError> {
        let Some(settings) = self.gateway() else { return Ok(None) };
        let bound = Gateway::bind(settings).await;
        #[cfg(feature = "ai")]
        let bound = bound.map(|gateway| gateway.route(std::sync::Arc::new(weave_ai::McpRoute::default())));
        bound.map(Some).map_err(|error| match error {
            Error::Listen(address, error) => SetupError::Listen(address, error),
            error => self.source.blame(gateway_problem(error)).into(),
        })
    }

    pub(super) fn gateway_warning(&self) -> Option<Problem> {
        self.gateway()?.check_files().err().map(gateway_problem)
    }
}
