//! X.509-SVID verification: SPIFFE's leaf rules, then RFC 5280 path validation by webpki.

use std::{
    fmt, ptr,
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use rustls_pki_types::{CertificateDer, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use weave_id::{SpiffeId, TrustDomain};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};

use crate::{
    Bundles, VerifyError,
    certificate::Certificate,
    jws,
    name_constraints::{ConstrainedCa, OverOriginal},
};

/// A chain that passed [`Identity::verify`](crate::Identity::verify), the only way to get one. Cheap to clone.
///
/// Chains are public. That the sender holds the key is shown by the TLS handshake or by [`Self::verify_jws`].
///
/// ```compile_fail,E0451
/// # use weave_identity::VerifiedPeer;
/// fn forge(id: weave_id::SpiffeId, real: VerifiedPeer) -> VerifiedPeer {
///     VerifiedPeer { id, ..real }
/// }
/// ```
#[derive(Clone)]
pub struct VerifiedPeer {
    id: SpiffeId,
    expires_at: SystemTime,
    leaf_expires_at: SystemTime,
    certificates: Arc<Certificates>,
}

struct Certificates {
    chain: Box<[CertificateDer<'static>]>,
    /// The leaf's, once it is needed. The calls on one connection share it.
    key: OnceLock<Result<jws::PublicKey, VerifyError>>,
}

impl VerifiedPeer {
    /// The ID that the peer's trust domain vouches for.
    pub fn id(&self) -> &SpiffeId {
        &self.id
    }

    /// The earliest expiry on the path from the leaf to its root.
    pub fn expires_at(&self) -> SystemTime {
        self.expires_at
    }

    /// The expiry of the leaf alone. The peer knows this one, but not which root we hold.
    pub fn leaf_expires_at(&self) -> SystemTime {
        self.leaf_expires_at
    }

    /// The certificates as presented, to verify again when bundles change.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.certificates.chain
    }

    /// Checks that the peer's key signed `signing_input`. `algorithm` must be the one that goes with that key.
    pub fn verify_jws(
        &self,
        algorithm: &str,
        signing_input: &[u8],
        signature_base64url: &str,
    ) -> Result<(), VerifyError> {
        let parse = || jws::PublicKey::new(Certificate::leaf_of(self.chain())?.public_key());
        let key = self.certificates.key.get_or_init(parse).as_ref().map_err(Clone::clone)?;
        key.verify(algorithm, signing_input, signature_base64url)
    }
}

impl fmt::Debug for VerifiedPeer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerifiedPeer")
            .field("id", &self.id)
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}

impl Bundles {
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
        let signer = verify_at(time, chain, self, |_| true)?;
        signer.verify_jws(algorithm, signing_input, signature_base64url)?;
        Ok(signer.id().clone())
    }

    /// Whether `chain` is now a valid SVID under the roots of its own domain.
    pub fn verifies(&self, chain: &[CertificateDer<'_>]) -> bool {
        verify(chain, self, |_| true).is_ok()
    }

    /// Whether a domain has a root that is a CA and has not expired.
    pub fn has_usable_root(&self, domain: &TrustDomain) -> bool {
        self.roots(domain).iter().any(|root| Root::usable(root, SystemTime::now()).is_some())
    }
}

pub(crate) fn verify(
    chain: &[CertificateDer<'_>],
    bundles: &Bundles,
    allows: impl Fn(&TrustDomain) -> bool,
) -> Result<VerifiedPeer, VerifyError> {
    verify_at(SystemTime::now(), chain, bundles, allows)
}

/// For any time but the present, the peer must not leave the crate.
pub(crate) fn verify_at(
    now: SystemTime,
    chain: &[CertificateDer<'_>],
    bundles: &Bundles,
    allows: impl Fn(&TrustDomain) -> bool,
) -> Result<VerifiedPeer, VerifyError> {
    let leaf = Certificate::leaf_of(chain)?;
    let id = leaf.workload_id()?;
    let domain = id.trust_domain();
    if !allows(domain) {
        return Err(VerifyError::DomainNotAllowed(domain.clone()));
    }
    let roots = Vec::from_iter(bundles.roots(domain).iter().filter_map(|root| Root::usable(root, now)));
    if roots.is_empty() {
        return Err(VerifyError::NoBundle(domain.clone()));
    }
    let anchors = Vec::from_iter(roots.iter().map(|root| root.anchor.clone()));
    let issuers = Vec::from_iter(chain[1..].iter().map(|issuer| ConstrainedCa::of(issuer)));
    let intermediates = Vec::from_iter(
        (chain[1..].iter().zip(&issuers))
            .map(|(der, issuer)| CertificateDer::from(&**issuer.as_ref().map_or(der, |it| &it.relabelled))),
    );
    let algorithms = Vec::from_iter(
        webpki::ALL_VERIFICATION_ALGS.iter().map(|&algorithm| OverOriginal { algorithm, issuers: &issuers }),
    );
    let check_path = |path: &VerifiedPath<'_>| {
        let root = anchors.iter().zip(&roots).find(|(anchor, _)| ptr::eq(*anchor, path.anchor()));
        check_issuers(&leaf, path, &issuers, root.ok_or(webpki::Error::UnknownIssuer)?.1)
    };

    let end_entity = EndEntityCert::try_from(&chain[0]).map_err(|error| path_error(domain, &error))?;
    let path = end_entity
        .verify_for_usage(
            &Vec::from_iter(algorithms.iter().map(|it| it as &dyn SignatureVerificationAlgorithm)),
            &anchors,
            &intermediates,
            UnixTime::since_unix_epoch(now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()),
            // Either role will do here: the leaf rules and `check_issuers` ask for both.
            KeyUsage::client_auth(),
            None,
            Some(&check_path),
        )
        .map_err(|error| path_error(domain, &error))?;

    // A root that was renewed with the same key is in the bundle twice; the later one counts.
    let renewals = roots.iter().filter(|root| root.anchor == *path.anchor());
    let mut expires_at = leaf.expires_at().min(renewals.map(|root| root.expires_at).max().unwrap_or(now));
    for intermediate in path.intermediate_certificates() {
        expires_at = expires_at.min(Certificate::parse(&intermediate.der())?.expires_at());
    }
    // webpki accepts a certificate throughout its last second, when connections are already being closed.
    if expires_at <= now {
        return Err(VerifyError::Expired);
    }
    let chain = chain.iter().map(|der| der.clone().into_owned()).collect();
    let certificates = Arc::new(Certificates { chain, key: OnceLock::new() });
    Ok(VerifiedPeer { id, expires_at, leaf_expires_at: leaf.expires_at(), certificates })
}

struct Root<'a> {
    anchor: TrustAnchor<'a>,
    expires_at: SystemTime,
    constraints: Option<ConstrainedCa>,
}

impl<'a> Root<'a> {
    /// webpki looks at neither the expiry nor the stated use of a root.
    fn usable(der: &'a CertificateDer<'a>, now: SystemTime) -> Option<Self> {
        let root =
            Certificate::parse(der).ok().filter(|root| root.may_be_root() && now < root.expires_at())?;
        let constraints = root.uri_constraints().and_then(|_| ConstrainedCa::of(der));
        let anchor = match &constraints {
            Some(root) => webpki::anchor_from_trusted_cert(&root.relabelled).ok()?.to_owned(),
            None => webpki::anchor_from_trusted_cert(der).ok()?,
        };
        Some(Self { anchor, expires_at: root.expires_at(), constraints })
    }
}

/// What webpki leaves out: `keyCertSign` on intermediates, and URI name constraints.
fn check_issuers(
    leaf: &Certificate<'_>,
    path: &VerifiedPath<'_>,
    issuers: &[Option<ConstrainedCa>],
    root: &Root<'_>,
) -> Result<(), webpki::Error> {
    // From the leaf's issuer upwards.
    let encoded = Vec::from_iter(path.intermediate_certificates().map(|issuer| issuer.der()));
    let intermediates =
        encoded.iter().map(|der| Certificate::parse(der).ok().filter(Certificate::may_be_intermediate));
    let intermediates = intermediates.collect::<Option<Vec<_>>>().ok_or(webpki::Error::EndEntityUsedAsCa)?;

    let constraints = intermediates.iter().map(|issuer| ConstrainedCa::behind(issuers, issuer.signed_part()));
    let is_allowed = constraints.chain([root.constraints.as_ref()]).enumerate().all(|(height, issuer)| {
        issuer
            .is_none_or(|it| it.allows(leaf) && intermediates[..height].iter().all(|below| it.allows(below)))
    });
    is_allowed.then_some(()).ok_or(webpki::Error::NameConstraintViolation)
}

fn path_error(domain: &TrustDomain, error: &webpki::Error) -> VerifyError {
    let problem = match error {
        webpki::Error::CertExpired { .. } => return VerifyError::Expired,
        webpki::Error::CertNotValidYet { .. } => return VerifyError::NotYetValid,
        webpki::Error::UnknownIssuer | webpki::Error::InvalidSignatureForPublicKey => {
            "it was signed by an unknown authority".to_owned()
        }
        webpki::Error::EndEntityUsedAsCa => "an intermediate may not sign SVIDs".to_owned(),
        webpki::Error::NameConstraintViolation => "the name constraints of a CA forbid it".to_owned(),
        other => other.to_string(),
    };
    VerifyError::Untrusted { domain: domain.clone(), problem }
}
