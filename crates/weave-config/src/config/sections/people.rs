//! `people`: whose word is taken that a person has signed in.

use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::AgentBuilder;
use weave_id::PeerPattern;

use crate::config::value::Parsed;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct People {
    /// Peer patterns of the gateways that are believed when they say that a person has signed in.
    gateways: Vec<Parsed<PeerPattern>>,
}

impl People {
    pub(crate) fn configure(&self, builder: AgentBuilder) -> AgentBuilder {
        builder.gateways(self.gateways())
    }

    pub(crate) fn gateways(&self) -> Vec<PeerPattern> {
        self.gateways.iter().map(|pattern| pattern.0.clone()).collect()
    }
}
