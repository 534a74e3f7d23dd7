//! What a policy needs from the rest of the configuration.

use std::sync::Arc;

use weave_identity::IdentityProvider;

use crate::Config;

/// Whose policy is opened, and what for.
#[derive(Clone)]
#[cfg_attr(not(all(feature = "rego", feature = "opa")), expect(dead_code, reason = "only those two read it"))]
pub(crate) struct Site {
    pub(super) config: Config,
    pub(super) purpose: Purpose,
    /// Stands in for the configured provider, where OPA is shown our SVID.
    pub(super) identity_provider: Option<Arc<dyn IdentityProvider>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Calls are decided by it.
    Enforce,
    /// A tool asks it, and writes no file.
    Ask,
    /// Likewise, and it is an error that the newest bundle cannot be used.
    Diagnose,
}

impl Config {
    pub(crate) fn site(&self, purpose: Purpose) -> Site {
        Site { config: self.clone(), purpose, identity_provider: None }
    }
}

impl Site {
    pub(crate) fn with_identity_provider(self, identity_provider: Option<Arc<dyn IdentityProvider>>) -> Self {
        Self { identity_provider, ..self }
    }
}
