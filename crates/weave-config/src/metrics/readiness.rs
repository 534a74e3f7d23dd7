//! Answers probes from a recent health check, since one may call a policy service or an upstream.

use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, Shared};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use weave_agent::{AgentHandle, HealthStatus};

/// However many probes come, checks start no closer together than this.
const INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(2);

type Check = Shared<BoxFuture<'static, Vec<String>>>;

#[derive(Default)]
pub(super) struct Readiness {
    latest: Mutex<Option<(Instant, Check)>>,
}

impl Readiness {
    /// The components that are unwell. Their reasons are left out, as those hold paths and addresses.
    pub(super) async fn obstacles(&self, agent: &AgentHandle) -> Vec<String> {
        if agent.is_draining() {
            return vec!["draining".to_owned()];
        }
        let check = match &mut *self.latest.lock().await {
            Some((began, check)) if began.elapsed() < INTERVAL => check.clone(),
            latest => latest.insert((Instant::now(), start_check(agent.clone()))).1.clone(),
        };
        check.await
    }
}

/// On a task of its own, so that a probe which hangs up leaves no check half done.
fn start_check(agent: AgentHandle) -> Check {
    let check = tokio::spawn(timeout(PATIENCE, async move {
        let health = agent.health().await;
        if health.status == HealthStatus::Healthy {
            return Vec::new();
        }
        let is_well = |state: &str| matches!(state, "healthy" | "running");
        health.components.into_iter().filter(|(_, state)| !is_well(state)).map(|(name, _)| name).collect()
    }));
    let unanswered = || vec!["no answer from a component".to_owned()];
    check.map(move |outcome| outcome.ok().and_then(Result::ok).unwrap_or_else(unanswered)).boxed().shared()
}
