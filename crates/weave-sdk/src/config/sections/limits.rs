//! `limits`: how much each caller may ask.

use serde::Deserialize;

use crate::config::problem::Checked;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {}

impl Limits {
    pub(super) fn validate(&self) -> Checked {
        Ok(())
    }

    pub(crate) fn configure(&self, builder: weave_agent::AgentBuilder) -> weave_agent::AgentBuilder {
        builder
    }
}
