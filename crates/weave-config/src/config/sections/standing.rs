//! `standing`: what the operator grants to callers, for policy to read.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::Roster;
use weave_id::SpiffeId;

use super::identity::Domains;
use crate::config::{
    problem::{Checked, Problem},
    value::Count,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Standing(#[schemars(with = "BTreeMap<String, Grant>")] BTreeMap<SpiffeId, Grant>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section with `capabilities` or `trust`")]
struct Grant {
    /// What policy reads as `capabilities` when this ID calls.
    capabilities: Option<Vec<String>>,
    /// What policy reads as `trust` when this ID calls.
    trust: Option<Count<0, 100>>,
}

impl Standing {
    pub(crate) fn enrol(&self, roster: Roster) -> Roster {
        self.0.iter().fold(roster, |roster, (id, grant)| {
            let capabilities = grant.capabilities.clone().unwrap_or_default();
            roster.with_standing(id.clone(), capabilities, grant.trust.map(|trust| trust.0 as u8))
        })
    }

    pub(super) fn validate(&self, domains: &Domains<'_>) -> Checked {
        self.0.keys().try_for_each(|id| {
            let key = format!("standing.{id}");
            if id.path().is_empty() {
                return Err(Problem::new(key, "must name a workload, not just a trust domain"));
            }
            domains.require(&key, id.trust_domain())
        })
    }
}
