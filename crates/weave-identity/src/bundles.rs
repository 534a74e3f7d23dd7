use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use rustls_pki_types::CertificateDer;
use weave_id::TrustDomain;

use crate::{IdentityError, pem};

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
