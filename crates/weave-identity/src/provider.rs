use std::{sync::Arc, time::SystemTime};

use async_trait::async_trait;
use tokio::sync::watch;

use crate::{Bundles, IdentityError, JwtSvid, Svid, VerifiedJwt};

/// A source of SVIDs and bundles. Wrap one in an [`Identity`](crate::Identity) to use it.
#[async_trait]
pub trait IdentityProvider: Send + Sync + 'static {
    /// The current credentials and their updates. If the sender is dropped, the last value stands until it
    /// expires.
    fn credentials(&self) -> watch::Receiver<Credentials>;

    /// Gets a JWT-SVID for one audience.
    async fn fetch_jwt(&self, _audience: &str) -> Result<JwtSvid, IdentityError> {
        Err(IdentityError::Unsupported("JWT-SVIDs"))
    }

    /// Checks a JWT-SVID's signature and expiry, and that it is meant for `audience`.
    async fn validate_jwt(&self, _token: &str, _audience: &str) -> Result<VerifiedJwt, IdentityError> {
        Err(IdentityError::Unsupported("JWT-SVIDs"))
    }
}

/// An SVID and the bundles, as they were at one moment. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Credentials {
    svid: Result<Svid, Arc<str>>,
    /// In use until `svid` begins.
    predecessor: Option<Svid>,
    bundles: Bundles,
}

impl Credentials {
    /// Credentials that hold an identity.
    pub fn new(svid: Svid, bundles: Bundles) -> Self {
        Self { svid: Ok(svid), predecessor: None, bundles }
    }

    /// Credentials whose identity was taken away. The reason is shown to the operator.
    pub fn withdrawn(reason: impl Into<String>, bundles: Bundles) -> Self {
        Self { svid: Err(reason.into().into()), predecessor: None, bundles }
    }

    /// The credentials that follow these. If `svid` is not valid yet, the present one stays in use until it is.
    #[must_use]
    pub fn renewed(&self, svid: Svid, bundles: Bundles) -> Self {
        let now = SystemTime::now();
        let present =
            self.svid().ok().filter(|present| present.valid_from() <= now && now < svid.valid_from());
        Self { predecessor: present.cloned(), svid: Ok(svid), bundles }
    }

    /// The SVID, unless it was withdrawn or has expired by now.
    pub fn svid(&self) -> Result<&Svid, IdentityError> {
        let now = SystemTime::now();
        match &self.svid {
            Ok(svid) if now < svid.expires_at() => {
                let is_needed = |predecessor: &&Svid| now < svid.valid_from().min(predecessor.expires_at());
                Ok(self.predecessor.as_ref().filter(is_needed).unwrap_or(svid))
            }
            Ok(svid) => Err(IdentityError::Expired(svid.id().clone())),
            Err(reason) => Err(IdentityError::Withdrawn(reason.to_string())),
        }
    }

    /// The roots of our own and of federated trust domains.
    pub fn bundles(&self) -> &Bundles {
        &self.bundles
    }

    #[cfg(feature = "bundle-endpoint")]
    pub(crate) fn bundles_mut(&mut self) -> &mut Bundles {
        &mut self.bundles
    }

    /// When an SVID next begins or ends.
    pub(crate) fn next_change(&self) -> Option<SystemTime> {
        let now = SystemTime::now();
        let svids = self.svid.iter().chain(&self.predecessor);
        svids.flat_map(|svid| [svid.valid_from(), svid.expires_at()]).filter(|moment| *moment > now).min()
    }
}
