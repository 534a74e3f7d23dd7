use std::time::Duration;

use tokio::sync::watch;
use weave::{
    id::SpiffeId,
    identity::{Credentials, IdentityProvider},
};
use weave_dev::{DevCa, DevError};

const LIFETIME: Duration = Duration::from_secs(600);

/// Fetches short-lived SVIDs from a certificate authority. A real one would ask a vault or a cloud's CA.
pub(crate) struct Issuer(watch::Receiver<Credentials>);

impl Issuer {
    pub(crate) fn start(ca: DevCa, id: SpiffeId) -> Result<Self, DevError> {
        let (sender, receiver) = watch::channel(ca.credentials(&id, LIFETIME)?);
        tokio::spawn(async move {
            while tokio::time::timeout(LIFETIME / 4, sender.closed()).await.is_err() {
                // After a failure the last SVID stands until it expires, and then the agent refuses all calls.
                match ca.credentials(&id, LIFETIME) {
                    Ok(fresh) => drop(sender.send_replace(fresh)),
                    Err(error) => eprintln!("cannot renew {id}: {error}"),
                }
            }
        });
        Ok(Self(receiver))
    }
}

impl IdentityProvider for Issuer {
    fn credentials(&self) -> watch::Receiver<Credentials> {
        self.0.clone()
    }
}
