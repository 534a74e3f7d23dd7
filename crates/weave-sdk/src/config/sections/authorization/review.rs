//! Holds the deny rules under `authorization.rules` against the rest of the configuration.

use weave_authz::RuleFault;

use super::SECTION;
use crate::{
    Config,
    config::problem::{Checked, Problem},
};

impl Config {
    /// Fails on a deny rule that is misspelled, and warns of one that has no effect here.
    ///
    /// The capabilities of an agent's code are known only at its start. Until then, those in the config stand in.
    pub(in crate::config) fn review_rules(&self, capabilities: Option<Vec<String>>) -> Checked<Vec<Problem>> {
        let (sections, own) = (&*self.sections, self.spiffe_id());
        let Some(rules) = &sections.authorization.rules else { return Ok(Vec::new()) };
        let peers: Vec<_> = sections.peers.ids(own.trust_domain()).map(|(_, id)| id).collect();
        let mut faults = rules.pattern_faults(own, sections.identity.other_domains(), &peers);

        let is_complete = capabilities.is_some();
        let mut capabilities = capabilities.unwrap_or_else(|| sections.agent.capabilities.names());
        capabilities.extend(sections.sidecar.iter().flat_map(|sidecar| sidecar.skill_ids()));
        let of_actions = rules.action_faults(own, &capabilities, sections.sidecar.is_some()).into_iter();
        faults.extend(
            of_actions.map(|fault| RuleFault { is_mistake: fault.is_mistake && is_complete, ..fault }),
        );

        let review = |RuleFault { index, key, message, is_mistake }| {
            let problem = Problem::new(format!("{SECTION}.rules.{index}.{key}"), message);
            if is_mistake { Err(problem) } else { Ok(problem) }
        };
        faults.into_iter().map(review).collect()
    }
}
