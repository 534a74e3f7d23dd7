//! `authorization.shadow`: a policy that is audited and not enforced.

use std::{
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use weave_authz::{Authorizer, PolicyInput, Verdict, async_trait};

use super::{Policy, PolicyContext, SHADOW};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Loads its policy when it is first asked, on the shadow's own thread, so that a slow or broken one does
/// not keep the agent from starting. A broken one is tried again until it is mended.
pub(super) struct Shadow {
    policy: Policy,
    context: PolicyContext,
    loaded: OnceLock<Arc<dyn Authorizer>>,
    last_failure: Mutex<Option<(Instant, String)>>,
}

impl Shadow {
    pub(super) fn new(policy: Policy, context: PolicyContext) -> Self {
        Self { policy, context, loaded: OnceLock::new(), last_failure: Mutex::new(None) }
    }

    fn load(&self) -> Result<&Arc<dyn Authorizer>, String> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let mut last_failure = self.last_failure.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, problem)) = last_failure.as_ref().filter(|(at, _)| at.elapsed() < RETRY_INTERVAL) {
            return Err(problem.clone());
        }
        match self.policy.open(SHADOW, &self.context) {
            Ok(policy) => Ok(self.loaded.get_or_init(|| policy)),
            Err(problem) => {
                let problem = format!("`{}`: {}", problem.key, problem.message);
                *last_failure = Some((Instant::now(), problem.clone()));
                Err(problem)
            }
        }
    }
}

#[async_trait]
impl Authorizer for Shadow {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        match self.load() {
            Ok(policy) => policy.decide(input).await,
            Err(problem) => Verdict::failed(problem),
        }
    }

    fn patience(&self) -> Duration {
        self.load().map_or(RETRY_INTERVAL, |policy| policy.patience())
    }
}
