use std::{collections::BTreeMap, fmt, path::Path, sync::Arc, time::SystemTime};

use rustls_pki_types::CertificateDer;
use weave_id::{SpiffeId, TrustDomain};

use crate::{IdentityError, VerifyError, pem, verifier};

/// The X.509 roots of each trust domain, kept apart. Cheap to clone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Bundles(Arc<BTreeMap<TrustDomain, Vec<CertificateDer<'static>>>>);

impl Bundles {
    /// Replaces the roots of a domain. An empty list removes the domain.
    pub fn insert(&mut self, domain: TrustDomain, roots: Vec<CertificateDer<'static>>) {
        let bundles = Arc::make_mut(&mut self.0);
        if roots.is_empty() {
            bundles.remove(&domain);
        } else {
            bundles.insert(domain, roots);
        }
    }

    /// Adds the certificates in a PEM file to the roots of a domain. This blocks.
    pub fn add_pem_file(&mut self, domain: TrustDomain, path: &Path) -> Result<(), IdentityError> {
        let roots = [self.roots(&domain), &pem::read_certificates(path)?].concat();
        self.insert(domain, roots);
        Ok(())
    }

    /// Who signed `signing_input` with an SVID that was valid at `time`, under the roots of its own domain.
    ///
    /// This is for old records. It says nothing of whether the signer is to be trusted now.
    pub fn verify_past_jws(
        &self,
        time: SystemTime,
        chain: &[CertificateDer<'_>],
        algorithm: &str,
        signing_input: &[u8],
        signature_base64url: &str,
    ) -> Result<SpiffeId, VerifyError> {
        let signer = verifier::verify_at(time, chain, self, |_| true)?;
        signer.verify_jws(algorithm, signing_input, signature_base64url)?;
        Ok(signer.id().clone())
    }

    /// Whether `chain` is now a valid SVID under the roots of its own domain.
    pub fn verifies(&self, chain: &[CertificateDer<'_>]) -> bool {
        verifier::verify(chain, self, |_| true).is_ok()
    }

    /// Whether a domain has a root that is a CA and has not expired.
    pub fn has_usable_root(&self, domain: &TrustDomain) -> bool {
        self.roots(domain).iter().any(|root| verifier::usable_anchor(root, SystemTime::now()).is_some())
    }

    /// The roots of a domain; empty if it has no bundle.
    pub fn roots(&self, domain: &TrustDomain) -> &[CertificateDer<'static>] {
        self.0.get(domain).map_or(&[], Vec::as_slice)
    }

    /// The domains that have a bundle, in order.
    pub fn domains(&self) -> impl Iterator<Item = &TrustDomain> {
        self.0.keys()
    }
}

impl fmt::Debug for Bundles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(domain, roots)| (domain, roots.len()))).finish()
    }
}
