use std::collections::BTreeMap;

use serde::Serialize;
use weave_id::SpiffeId;

/// How an agent is doing, by component.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The whole in one word.
    pub status: HealthStatus,
    /// Who the agent is.
    pub spiffe_id: SpiffeId,
    /// `server` is `running` or `stopped`; each other component is `healthy` or `unhealthy: REASON`.
    pub components: BTreeMap<&'static str, String>,
}

/// An agent's health in one word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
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
    pub(crate) fn of(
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
                component,
                check.map_or_else(|why| format!("unhealthy: {why}"), |()| "healthy".into()),
            );
        }
        components.insert("server", if is_serving { "running" } else { "stopped" }.into());
        Self { status: if is_serving { status } else { HealthStatus::Stopped }, spiffe_id, components }
    }
}
