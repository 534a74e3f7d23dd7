//! URI name constraints (RFC 5280, section 4.2.1.10).
//!
//! webpki refuses every path that has one. So it gets copies of the CAs in which they are relabelled as a kind of
//! name that SVIDs do not have, and checks all the rest. Signatures are still checked over the real bytes.

use rustls_pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};

use crate::certificate::Certificate;

const URI_TAG: u8 = 0x86;
const REGISTERED_ID_TAG: u8 = 0x88;

/// A CA that has URI name constraints.
#[derive(Debug)]
pub(crate) struct ConstrainedCa {
    /// What webpki is given.
    pub(crate) relabelled: CertificateDer<'static>,
    /// The part that the issuer signed, and the same part of the copy.
    signed: (Vec<u8>, Vec<u8>),
    permitted: Vec<String>,
    excluded: Vec<String>,
}

/// One of webpki's algorithms, which checks a copy's signature over the bytes of the original.
#[derive(Debug)]
pub(crate) struct OverOriginal<'a> {
    pub(crate) algorithm: &'static dyn SignatureVerificationAlgorithm,
    pub(crate) issuers: &'a [Option<ConstrainedCa>],
}

impl ConstrainedCa {
    /// `None` for any other certificate. webpki refuses what is not understood here.
    pub(crate) fn of(der: &[u8]) -> Option<Self> {
        let original = Certificate::parse(der).ok()?;
        let (permitted, excluded) = original.uri_constraints()?;
        let mut relabelled = der.to_vec();
        for uri in permitted.iter().chain(&excluded) {
            // The text is a slice of `der`, behind its tag and one or two bytes for its length.
            let header = if uri.len() < 128 { 2 } else { 3 };
            let tag = relabelled.get_mut(uri.as_ptr().addr().checked_sub(der.as_ptr().addr() + header)?)?;
            *tag = (*tag == URI_TAG && uri.len() < 256).then_some(REGISTERED_ID_TAG)?;
        }
        let start = original.signed_part().as_ptr().addr().checked_sub(der.as_ptr().addr())?;
        let signed = relabelled.get(start..start + original.signed_part().len())?.to_vec();
        let lower_case = |uris: Vec<&str>| uris.into_iter().map(str::to_ascii_lowercase).collect();
        Some(Self {
            relabelled: relabelled.into(),
            signed: (original.signed_part().to_vec(), signed),
            permitted: lower_case(permitted),
            excluded: lower_case(excluded),
        })
    }

    /// The CA whose copy has this signed part. Signatures and constraints both go by it, so they cannot be
    /// taken from two different certificates.
    pub(crate) fn behind<'a>(issuers: &'a [Option<Self>], signed_part: &[u8]) -> Option<&'a Self> {
        issuers.iter().flatten().find(|issuer| issuer.signed.1 == signed_part)
    }

    /// Whether each URI name of a certificate below this CA keeps its constraints.
    pub(crate) fn allows(&self, certificate: &Certificate<'_>) -> bool {
        let allows = |uri: &&str| {
            let Some(host) = &host_of(uri) else { return false };
            (self.permitted.is_empty() || self.permitted.iter().any(|it| covers(it, host) == Some(true)))
                && self.excluded.iter().all(|it| covers(it, host) == Some(false))
        };
        certificate.uris().is_ok_and(|uris| uris.iter().all(allows))
    }
}

/// `None` unless it is plain to see, with no user name or port.
fn host_of(uri: &str) -> Option<String> {
    let host = uri.split_once(':')?.1.strip_prefix("//")?.split(['/', '?', '#']).next()?;
    (!host.is_empty() && is_plain(host)).then(|| host.to_ascii_lowercase())
}

/// A constraint is one host, or with a leading dot all hosts below it. `None` if it is neither.
fn covers(constraint: &str, host: &str) -> Option<bool> {
    let is_suffix = constraint.is_empty() || constraint.starts_with('.');
    is_plain(constraint).then(|| if is_suffix { host.ends_with(constraint) } else { host == constraint })
}

fn is_plain(host: &str) -> bool {
    !host.ends_with('.') && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

impl SignatureVerificationAlgorithm for OverOriginal<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let original =
            ConstrainedCa::behind(self.issuers, message).map_or(message, |issuer| &issuer.signed.0);
        self.algorithm.verify_signature(key, original, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
