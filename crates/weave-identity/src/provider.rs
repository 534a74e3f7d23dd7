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
    bundles: Bundles,
}

impl Credentials {
    /// Credentials that hold an identity.
    pub fn new(svid: Svid, bundles: Bundles) -> Self {
        Self { svid: Ok(svid), bundles }
    }

    /// Credentials whose identity was taken away. The reason is shown to the operator.
    pub fn withdrawn(reason: impl Into<String>, bundles: Bundles) -> Self {
        Self { svid: Err(reason.into().into()), bundles }
    }

    /// The SVID, unless it was withdrawn or has expired by now.
    pub fn svid(&self) -> Result<&Svid, IdentityError> {
        match &self.svid {
            Ok(svid) if SystemTime::now() < svid.expires_at() => Ok(svid),
            Ok(svid) => Err(IdentityError::Expired(svid.id().clone())),
            Err(reason) => Err(IdentityError::Withdrawn(reason.to_string())),
        }
    }

    /// The roots of our own and of federated trust domains.
    pub fn bundles(&self) -> &Bundles {
        &self.bundles
    }
}
