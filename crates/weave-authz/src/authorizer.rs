use std::time::Duration;

use async_trait::async_trait;

use crate::{Changes, PolicyInput, Verdict};

pub(crate) const DEFAULT_RECHECK_INTERVAL: Duration = Duration::from_secs(5);

/// A source of policy decisions.
#[async_trait]
pub trait Authorizer: Send + Sync + 'static {
    /// Judges one operation. It must not block the thread.
    async fn decide(&self, input: &PolicyInput) -> Verdict;

    /// When open streams should ask again. By default, every five seconds.
    fn changes(&self) -> Changes {
        Changes::every(DEFAULT_RECHECK_INTERVAL)
    }

    /// Whether decisions can be had and follow the policy as configured; if not, why.
    async fn health(&self) -> Result<(), String> {
        Ok(())
    }

    /// How long an enforcer waits for an answer before it counts as failed. By default, ten seconds.
    fn patience(&self) -> Duration {
        Duration::from_secs(10)
    }
}

/// Allows everything. For development only.
#[derive(Clone, Copy, Debug, Default)]
pub struct AllowAll;

#[async_trait]
impl Authorizer for AllowAll {
    async fn decide(&self, _: &PolicyInput) -> Verdict {
        Verdict::allow().with_reason("every call is allowed")
    }

    fn changes(&self) -> Changes {
        Changes::never()
    }
}
