//! Holds the deny rules under `authorization.rules` against the rest of the configuration.

use std::sync::PoisonError;

use weave_authz::{AgentFacts, RuleFault};

use super::SECTION;
use crate::{
    Config,
    config::problem::{Checked, Problem},
};

impl Config {
    /// Fails on a deny rule that is misspelled, and warns of one that has no effect here. It also notes what
    /// it knows of the agent, for the policies that are loaded after it.
    ///
    /// The capabilities of an agent's code are known only at its start. Until then, those in the config stand in.
    pub(in crate::config) fn review_rules(&self, capabilities: Option<Vec<String>>) -> Checked<Vec<Problem>> {
        let (sections, own) = (&*self.sections, self.spiffe_id());
        let has_all_capabilities = capabilities.is_some();
        let mut capabilities = capabilities.unwrap_or_else(|| sections.agent.capabilities.names());
        capabilities.extend(sections.sidecar.iter().flat_map(|sidecar| sidecar.skill_ids()));
        let agent = AgentFacts {
            id: own.clone(),
            federated: sections.identity.other_domains().to_vec(),
            peers: sections.peers.ids(&self.naming).map(|(_, id)| id).collect(),
            capabilities,
            has_all_capabilities,
        };
        *sections.authorization.agent.lock().unwrap_or_else(PoisonError::into_inner) = Some(agent.clone());

        let Some(rules) = &sections.authorization.rules else { return Ok(Vec::new()) };
        let mut faults = rules.pattern_faults(own, &agent.federated, &agent.peers);
        let of_actions =
            rules.action_faults(own, &agent.capabilities, sections.sidecar.is_some()).into_iter();
        faults.extend(
            of_actions
                .map(|fault| RuleFault { is_mistake: fault.is_mistake && has_all_capabilities, ..fault }),
        );

        let review = |RuleFault { index, key, message, is_mistake }| {
            let problem = Problem::new(format!("{SECTION}.rules.{index}.{key}"), message);
            if is_mistake { Err(problem) } else { Ok(problem) }
        };
        faults.into_iter().map(review).collect()
    }
}
