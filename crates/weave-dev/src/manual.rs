use tokio::sync::watch;
use weave_identity::{Credentials, IdentityProvider};

/// A provider that a test drives by hand, to rotate, withdraw or change bundles. Clones share one state.
#[derive(Debug, Clone)]
pub struct ManualProvider(watch::Sender<Credentials>);

impl ManualProvider {
    /// Starts with these credentials.
    pub fn new(credentials: Credentials) -> Self {
        Self(watch::Sender::new(credentials))
    }

    /// Replaces the credentials and wakes whoever watches them.
    pub fn set(&self, credentials: Credentials) {
        self.0.send_replace(credentials);
    }
}

impl IdentityProvider for ManualProvider {
    fn credentials(&self) -> watch::Receiver<Credentials> {
        self.0.subscribe()
    }
}
