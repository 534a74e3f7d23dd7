//! The trust behind one connection, which is checked for as long as the connection lives.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::timeout;
use weave_identity::{Bundles, Identity, IdentityError, Svid, VerifiedPeer, VerifyError};

/// Timers are monotonic and certificates are not, so a jump of the wall clock has to be looked for.
const CLOCK_CHECK: Duration = Duration::from_secs(1);
/// Draining takes a share of the time that the certificates have left, counting no more than this.
const LONGEST_DRAIN_BASIS: Duration = Duration::from_secs(300);

pub(crate) struct Trust {
    identity: Identity,
    peer: VerifiedPeer,
    presented: Svid,
    drain_at: SystemTime,
    /// The bundles against which the peer's chain last verified.
    vouched_by: Mutex<Bundles>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    Fresh,
    /// Still trusted, but new requests are better sent on a new connection.
    Stale,
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Lapse {
    #[error("the peer's certificate expired")]
    PeerExpired,
    #[error("the certificate that we presented expired")]
    OwnExpired,
    #[error("the peer is no longer trusted: {0}")]
    PeerUntrusted(VerifyError),
    #[error("we no longer have an identity: {0}")]
    Withdrawn(IdentityError),
}

impl Trust {
    /// `bundles` must date from before the handshake, so that no change during it is missed.
    pub(crate) fn new(identity: Identity, bundles: Bundles, presented: Svid, peer: VerifiedPeer) -> Self {
        let expires_at = peer.expires_at().min(presented.expires_at());
        // The jitter keeps connections that share a certificate from all being redialled at once.
        let margin = until(expires_at).min(LONGEST_DRAIN_BASIS).mul_f64(0.15 + 0.15 * fastrand::f64());
        Self { identity, peer, presented, drain_at: expires_at - margin, vouched_by: Mutex::new(bundles) }
    }

    pub(crate) fn peer(&self) -> &VerifiedPeer {
        &self.peer
    }

    /// Cheap enough for every request: the chain is verified again only after the bundles change.
    pub(crate) fn check(&self) -> Result<Freshness, Lapse> {
        let now = SystemTime::now();
        if now >= self.peer.expires_at() {
            return Err(Lapse::PeerExpired);
        }
        if now >= self.presented.expires_at() {
            return Err(Lapse::OwnExpired);
        }
        let current = self.identity.svid().map_err(Lapse::Withdrawn)?;
        let mut vouched_by = self.vouched_by.lock();
        let bundles = self.identity.bundles();
        if bundles != *vouched_by {
            self.identity.verify(self.peer.chain()).map_err(Lapse::PeerUntrusted)?;
        }
        // Even when equal, so that the next comparison is one of pointers.
        *vouched_by = bundles;
        let rotated = current.chain() != self.presented.chain();
        Ok(if rotated || now >= self.drain_at { Freshness::Stale } else { Freshness::Fresh })
    }

    /// Completes shortly before the earlier certificate expires.
    pub(crate) async fn expiring(&self) {
        tokio::time::sleep(until(self.drain_at)).await;
    }

    /// Completes when the connection must be cut.
    pub(crate) async fn lapsed(&self) -> Lapse {
        let expires_at = self.peer.expires_at().min(self.presented.expires_at());
        let mut changes = self.identity.changes();
        loop {
            if let Err(lapse) = self.check() {
                return lapse;
            }
            let _ = timeout(until(expires_at).min(CLOCK_CHECK), changes.changed()).await;
        }
    }
}

fn until(moment: SystemTime) -> Duration {
    moment.duration_since(SystemTime::now()).unwrap_or_default()
}
