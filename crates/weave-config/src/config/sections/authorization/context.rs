//! What a policy needs from the rest of the configuration.

use std::{sync::Arc, time::Duration};

use tokio::sync::OnceCell;
use weave_identity::{Identity, IdentityProvider};

use crate::{Config, SetupError};

/// How long a tool waits for an SVID to show to OPA.
const TOOL_PATIENCE: Duration = Duration::from_secs(5);

/// Whose policy is opened, and what for.
#[derive(Clone)]
pub(crate) struct PolicyContext {
    pub(super) config: Config,
    pub(super) purpose: PolicyUse,
    /// Stands in for the configured provider.
    identity_provider: Option<Arc<dyn IdentityProvider>>,
    identity: Arc<OnceCell<Identity>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PolicyUse {
    /// Calls are decided by it.
    Enforce,
    /// A tool asks it, and writes no file.
    Ask,
    /// Likewise, and it is an error that the newest bundle cannot be used.
    Diagnose,
}

impl Config {
    pub(crate) fn policy_context(&self, purpose: PolicyUse) -> PolicyContext {
        PolicyContext { config: self.clone(), purpose, identity_provider: None, identity: Arc::default() }
    }
}

impl PolicyContext {
    pub(crate) fn with_identity_provider(self, identity_provider: Option<Arc<dyn IdentityProvider>>) -> Self {
        Self { identity_provider, ..self }
    }

    /// The agent and its calls to OPA share it. It is opened on first use, so that a mistake in policy is told first.
    pub(crate) async fn identity(&self) -> Result<Identity, SetupError> {
        let open = || async {
            match self.purpose {
                PolicyUse::Enforce => {
                    Box::pin(self.config.identity_from(self.identity_provider.clone())).await
                }
                PolicyUse::Ask | PolicyUse::Diagnose => {
                    Ok(Box::pin(self.config.identity_within(TOOL_PATIENCE)).await?.0)
                }
            }
        };
        self.identity.get_or_try_init(open).await.cloned()
    }
}
