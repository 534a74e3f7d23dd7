use std::sync::Arc;

use serde_json::{Value, json};
use weave_a2a::{CustomRequest, Error, async_trait};
use weave_client::{GET_HEALTH, Health};
use weave_guard::{Asker, Operations, Owner, Target};

use super::TaskBackend;

/// Serves `GetHealth`.
pub(crate) struct HealthService(pub(crate) Arc<TaskBackend>);

#[async_trait]
impl Operations for HealthService {
    fn methods(&self) -> &'static [&'static str] {
        &[GET_HEALTH]
    }

    async fn target(&self, _: &Owner, _: &CustomRequest) -> Result<Target, Error> {
        Ok(Target::default())
    }

    async fn serve(&self, asker: Asker<'_>, _: CustomRequest) -> Result<Value, Error> {
        let mut health = self.0.health(true).await;
        if !asker.is_agent_itself() {
            health = health.without_reasons();
            health.held_tasks.take_if(|_| !asker.owner().is_any_of(&self.0.operators.listed));
        }
        Ok(json!(health))
    }
}

impl TaskBackend {
    pub(crate) async fn health(&self, is_serving: bool) -> Health {
        let policy = &self.tasks.policy;
        let checks = [
            ("identity", policy.identity().verify_own().map(drop).map_err(|error| error.to_string())),
            ("authorization", policy.enforcer().health().await),
            ("tasks", self.engine.health()),
            ("audit", policy.enforcer().audit().health()),
        ];
        let standing = policy.roster().standing_health().map(|check| ("standing", check));
        let checks = checks.into_iter().chain(self.worker().health().await).chain(standing);
        let mut health = Health::of(policy.identity().id().clone(), is_serving, checks);
        health.held_tasks = Some(self.engine.held());
        health
    }
}
