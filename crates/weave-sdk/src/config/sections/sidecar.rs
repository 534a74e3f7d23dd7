//! `sidecar`: the agent that `weave sidecar` stands in front of.

use serde::Deserialize;

use crate::config::problem::Checked;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Sidecar {}

impl Sidecar {
    pub(super) fn validate(&self) -> Checked {
        Ok(())
    }
}
