use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weave_id::SpiffeId;

/// The method that asks an agent how it is.
pub const GET_HEALTH: &str = "GetHealth";
const UNHEALTHY: &str = "unhealthy";

/// How an agent is doing, by component.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Health {
    /// The whole in one word.
    pub status: HealthStatus,
    /// Who the agent is.
    pub spiffe_id: SpiffeId,
    /// `server` is `running` or `stopped`; each other component is `healthy` or `unhealthy: REASON`.
    /// Another agent is not told the reason.
    pub components: BTreeMap<String, String>,
    /// How many tasks wait for code that fits them. They leave the status as it is, since the agent still serves.
    /// Only the agent itself and its operators are told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_tasks: Option<usize>,
}

/// An agent's health in one word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum HealthStatus {
    /// Serving, with every component well.
    Healthy,
    /// Serving, with a component that is not.
    Degraded,
    /// Not serving.
    Stopped,
}

impl Health {
    /// Sums up the checks of an agent's components.
    pub fn of(
        spiffe_id: SpiffeId,
        is_serving: bool,
        checks: impl IntoIterator<Item = (&'static str, Result<(), String>)>,
    ) -> Self {
        let mut status = HealthStatus::Healthy;
        let mut components = BTreeMap::new();
        for (component, check) in checks {
            if check.is_err() {
                status = HealthStatus::Degraded;
            }
            components.insert(
                component.to_owned(),
                check.map_or_else(|why| format!("{UNHEALTHY}: {why}"), |()| "healthy".into()),
            );
        }
        components.insert("server".to_owned(), if is_serving { "running" } else { "stopped" }.into());
        let status = if is_serving { status } else { HealthStatus::Stopped };
        Self { status, spiffe_id, components, held_tasks: None }
    }

    /// Leaves out why a component is unhealthy. A reason is internal error text, with paths and addresses in it.
    #[must_use]
    pub fn without_reasons(mut self) -> Self {
        for state in self.components.values_mut().filter(|state| state.starts_with(UNHEALTHY)) {
            state.truncate(UNHEALTHY.len());
        }
        self
    }
}
