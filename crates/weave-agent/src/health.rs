use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave_a2a::{CustomRequest, Error};
use weave_id::SpiffeId;

use crate::{CallError, Outbound, inbound::Guard};

pub(crate) const METHOD: &str = "GetHealth";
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
                component.to_owned(),
                check.map_or_else(|why| format!("{UNHEALTHY}: {why}"), |()| "healthy".into()),
            );
        }
        components.insert("server".to_owned(), if is_serving { "running" } else { "stopped" }.into());
        Self { status: if is_serving { status } else { HealthStatus::Stopped }, spiffe_id, components }
    }
}

impl Guard {
    pub(crate) async fn health(&self, is_serving: bool) -> Health {
        let checks = [
            ("identity", self.card.identity.verify_own().map(drop).map_err(|error| error.to_string())),
            ("authorization", self.checkpoint.enforcer.health().await),
            ("tasks", self.tasks_health().await),
            ("audit", self.checkpoint.enforcer.audit().health()),
        ];
        let upstream = match &self.sidecar {
            Some(sidecar) => Some(("upstream", sidecar.refresh().await)),
            None => None,
        };
        let standing = self.checkpoint.roster.standing_health().map(|check| ("standing", check));
        let checks = checks.into_iter().chain(upstream).chain(standing);
        Health::of(self.card.identity.id().clone(), is_serving, checks)
    }

    pub(crate) async fn serve_health(&self, caller: &SpiffeId) -> Result<Value, Error> {
        self.checkpoint.watch(caller, METHOD, None).check().await?;
        let mut health = self.health(true).await;
        // A reason is internal error text, with paths and addresses in it.
        if *caller != health.spiffe_id {
            for state in health.components.values_mut().filter(|state| state.starts_with(UNHEALTHY)) {
                state.truncate(UNHEALTHY.len());
            }
        }
        Ok(json!(health))
    }
}

impl Outbound {
    /// Asks `target` how it is. Policy decides at both ends, on the operation `GetHealth`.
    pub async fn health(&self, target: &str) -> Result<Health, CallError> {
        Ok(self.client(target)?.custom(CustomRequest::new(METHOD, &json!({}))?).await?)
    }
}
