use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use weave_a2a::Error;
use weave_id::SpiffeId;

use crate::inbound::Guard;

pub(crate) const METHOD: &str = "GetHealth";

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

impl Guard {
    pub(crate) async fn health(&self, is_serving: bool) -> Health {
        let checks = [
            ("identity", self.card.identity.svid().map(drop).map_err(|error| error.to_string())),
            ("authorization", self.checkpoint.enforcer.health().await),
            ("tasks", self.tasks_health().await),
            ("audit", self.checkpoint.enforcer.audit().health()),
        ];
        Health::of(self.card.identity.id().clone(), is_serving, checks)
    }

    pub(crate) async fn serve_health(&self, caller: &SpiffeId) -> Result<Value, Error> {
        self.checkpoint.watch(caller, METHOD, None).check().await?;
        Ok(json!(self.health(true).await))
    }
}
