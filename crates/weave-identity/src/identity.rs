use std::{collections::BTreeSet, fmt, future::pending, sync::Arc, time::SystemTime};

use rustls_pki_types::CertificateDer;
use tokio::sync::watch;
use weave_id::{SpiffeId, TrustDomain};

use crate::{
    Bundles, Credentials, IdentityError, IdentityProvider, JwtSvid, Svid, VerifiedJwt, VerifiedPeer,
    VerifyError, verifier,
};

const MAX_JWT_BYTES: usize = 16 * 1024;

/// Who this workload is and whom it believes, always up to date. Cheap to clone.
#[derive(Clone)]
pub struct Identity {
    id: SpiffeId,
    provider: Arc<dyn IdentityProvider>,
    credentials: watch::Receiver<Credentials>,
    foreign_domains: Arc<BTreeSet<TrustDomain>>,
}

/// Tells when an [`Identity`] may give other answers than before.
#[derive(Debug)]
pub struct Changes {
    credentials: watch::Receiver<Credentials>,
    next_change: Option<SystemTime>,
}

impl Identity {
    /// Fails unless the provider has a valid SVID for `id` now.
    pub fn new(id: SpiffeId, provider: Arc<dyn IdentityProvider>) -> Result<Self, IdentityError> {
        let identity =
            Self { id, credentials: provider.credentials(), provider, foreign_domains: Arc::default() };
        identity.svid()?;
        Ok(identity)
    }

    /// Accepts peers from these domains beside our own. Holding a domain's bundle is not enough.
    #[must_use]
    pub fn allow_trust_domains(mut self, domains: impl IntoIterator<Item = TrustDomain>) -> Self {
        Arc::make_mut(&mut self.foreign_domains).extend(domains);
        self
    }

    /// Our ID, which never changes.
    pub fn id(&self) -> &SpiffeId {
        &self.id
    }

    /// The current SVID. Fails if it was withdrawn, has expired or was replaced by one for another ID.
    pub fn svid(&self) -> Result<Svid, IdentityError> {
        let svid = self.credentials.borrow().svid()?.clone();
        self.check_own(svid.id())?;
        Ok(svid)
    }

    /// The current bundles, including those of domains that are not allowed.
    pub fn bundles(&self) -> Bundles {
        self.credentials.borrow().bundles().clone()
    }

    /// Verifies a client's or a server's chain, leaf first, against the current bundle of its own domain.
    pub fn verify(&self, chain: &[CertificateDer<'_>]) -> Result<VerifiedPeer, VerifyError> {
        verifier::verify(chain, &self.bundles(), |domain| self.allows(domain))
    }

    /// Verifies our own SVID as a peer with our bundle would. The result expires with our root, if that is first.
    pub fn verify_own(&self) -> Result<VerifiedPeer, IdentityError> {
        self.verify(self.svid()?.chain()).map_err(IdentityError::Unverifiable)
    }

    /// Watches for changes from now on. Call it before the check that it is to keep fresh.
    pub fn changes(&self) -> Changes {
        let mut changes = Changes { credentials: self.credentials.clone(), next_change: None };
        changes.mark_seen();
        changes
    }

    /// Gets a JWT-SVID for one audience.
    pub async fn fetch_jwt(&self, audience: &str) -> Result<JwtSvid, IdentityError> {
        let jwt = self.provider.fetch_jwt(audience).await?;
        self.check_own(jwt.id())?;
        Ok(jwt)
    }

    /// Accepts a JWT-SVID that is genuine, unexpired, meant for `audience` and from an allowed domain.
    pub async fn validate_jwt(&self, token: &str, audience: &str) -> Result<VerifiedJwt, IdentityError> {
        if token.len() > MAX_JWT_BYTES {
            return Err(IdentityError::InvalidJwt(format!("it is longer than {MAX_JWT_BYTES} bytes")));
        }
        let jwt = self.provider.validate_jwt(token, audience).await?;
        let problem = if !self.allows(jwt.id().trust_domain()) {
            VerifyError::DomainNotAllowed(jwt.id().trust_domain().clone()).to_string()
        } else if !jwt.audiences().iter().any(|named| named == audience) {
            "it is meant for another audience".to_owned()
        } else if jwt.expires_at() <= SystemTime::now() {
            "it has expired".to_owned()
        } else {
            return Ok(jwt);
        };
        Err(IdentityError::InvalidJwt(problem))
    }

    fn allows(&self, domain: &TrustDomain) -> bool {
        domain == self.id.trust_domain() || self.foreign_domains.contains(domain)
    }

    fn check_own(&self, found: &SpiffeId) -> Result<(), IdentityError> {
        if *found == self.id {
            Ok(())
        } else {
            Err(IdentityError::WrongId { expected: self.id.clone(), found: found.clone() })
        }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity")
            .field("id", &self.id)
            .field("foreign_domains", &self.foreign_domains)
            .finish_non_exhaustive()
    }
}

impl Changes {
    /// Waits until the SVID or the bundles are replaced, or an SVID begins or expires. Cancel-safe.
    ///
    /// Once the provider has stopped and its last SVID has expired, this waits for ever.
    pub async fn changed(&mut self) {
        let due = async {
            match self.next_change {
                Some(moment) => {
                    tokio::time::sleep(moment.duration_since(SystemTime::now()).unwrap_or_default()).await
                }
                None => pending().await,
            }
        };
        tokio::select! {
            Ok(()) = self.credentials.changed() => {}
            () = due => {}
        }
        self.mark_seen();
    }

    fn mark_seen(&mut self) {
        self.next_change = self.credentials.borrow_and_update().next_change();
    }
}
