//! The hub from its configuration.

use weave_agent::AgentBuilder;
use weave_hub::Hub;

use super::Config;

impl Config {
    /// The hub, if there is a `hub_server` section. An [`Agent`](crate::Agent) then serves it.
    pub fn hub_server(&self) -> Option<Hub> {
        Some(Hub::new(self.sections.hub_server.as_ref()?.settings().id_template(self.id_template().clone())))
    }

    /// Makes `builder` the hub, if there is a `hub_server` section.
    pub(crate) fn serving_hub(&self, builder: AgentBuilder) -> AgentBuilder {
        let Some((hub, section)) = self.hub_server().zip(self.sections.hub_server.as_ref()) else {
            return builder;
        };
        hub.serve_on(builder.server_settings(section.server_settings()))
    }
}
