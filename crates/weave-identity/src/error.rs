use std::{path::PathBuf, time::Duration};

use weave_id::{ParseError, SpiffeId, TrustDomain};

/// Why this workload has no identity to use, or its provider could not do what was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IdentityError {
    /// The certificate breaks a rule for X.509-SVIDs.
    #[error("not a valid X.509-SVID: {0}")]
    InvalidSvid(VerifyError),
    /// The private key is malformed, or of a kind that cannot be used.
    #[error("unusable private key: use ECDSA (P-256, P-384, P-521), RSA (2048 bits or more) or Ed25519")]
    UnusableKey,
    /// The private key is not the certificate's.
    #[error("the private key does not belong to the certificate")]
    KeyMismatch,
    /// The key could not sign.
    #[error("signing with the SVID's key failed")]
    Signing,
    /// The SVID expired and no other has arrived.
    #[error("the SVID for {0} has expired")]
    Expired(SpiffeId),
    /// The bundle of our own domain does not verify our SVID.
    #[error("our own bundle refuses our SVID: {0}")]
    Unverifiable(VerifyError),
    /// The provider took the identity away, for the reason given.
    #[error("the identity was withdrawn: {0}")]
    Withdrawn(String),
    /// The provider's SVID names another workload.
    #[error("expected an SVID for {expected}, but the provider's is for {found}")]
    WrongId {
        /// The configured ID.
        expected: SpiffeId,
        /// The ID in the SVID.
        found: SpiffeId,
    },
    /// A certificate, key or bundle file cannot be used.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    File {
        /// The file at fault.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// Nothing says where the Workload API is.
    #[error("no Workload API address: configure one or set SPIFFE_ENDPOINT_SOCKET")]
    NoEndpoint,
    /// The Workload API address is malformed.
    #[error("{endpoint:?} is not a Workload API address (unix:///absolute/path or tcp://IP:port): {problem}")]
    #[non_exhaustive]
    InvalidEndpoint {
        /// The address as given.
        endpoint: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The Workload API gave no SVID at start-up.
    #[error(
        "no SVID for {id} from the Workload API at {endpoint} after {waited:.1?}; last answer: {last_answer}"
    )]
    #[non_exhaustive]
    Startup {
        /// The ID that was waited for.
        id: SpiffeId,
        /// The address of the Workload API.
        endpoint: Box<str>,
        /// How long start-up waited.
        waited: Duration,
        /// The outcome of the last attempt.
        last_answer: Box<str>,
        /// What kind of outcome that was.
        cause: Box<NoSvid>,
    },
    /// A bundle endpoint cannot be used, for the reason given.
    #[error("the bundle endpoint of {0}: {1}")]
    BundleEndpoint(TrustDomain, String),
    /// A request to the provider failed, and may succeed later.
    #[error("the identity provider failed: {0}")]
    Provider(String),
    /// The provider lacks the named feature.
    #[error("this identity provider does not support {0}")]
    Unsupported(&'static str),
    /// A JWT-SVID was refused, for the reason given.
    #[error("the JWT-SVID is not valid: {0}")]
    InvalidJwt(String),
}

/// Why a certificate chain or a signature was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// The chain is empty.
    #[error("no certificate was presented")]
    EmptyChain,
    /// The chain has more certificates than the limit given.
    #[error("the chain has more than {0} certificates")]
    ChainTooLong(usize),
    /// A certificate is not well-formed DER, or repeats an extension.
    #[error("a certificate is malformed")]
    Malformed,
    /// The leaf has this many URI names, not one.
    #[error("an SVID has exactly one URI name, not {0}")]
    UriCount(usize),
    /// The leaf's URI is not a SPIFFE ID.
    #[error("the URI name is not a SPIFFE ID: {0}")]
    InvalidId(ParseError),
    /// The leaf names a trust domain and no workload.
    #[error("the SPIFFE ID has no path")]
    NoPath,
    /// The leaf is marked as able to sign certificates or revocation lists.
    #[error("the leaf is a signing certificate (cA, keyCertSign or cRLSign is set)")]
    LeafIsAuthority,
    /// The leaf's key usage is absent or lacks `digitalSignature`.
    #[error("the leaf's key usage lacks digitalSignature")]
    NoDigitalSignature,
    /// The leaf's extended key usage leaves out a TLS role.
    #[error("the leaf's extended key usage must have both serverAuth and clientAuth")]
    ExtendedKeyUsage,
    /// The peer's domain is neither ours nor allowed.
    #[error("trust domain {0} is not allowed")]
    DomainNotAllowed(TrustDomain),
    /// There is no usable root for the peer's domain.
    #[error("no bundle with a valid CA certificate for trust domain {0}")]
    NoBundle(TrustDomain),
    /// A certificate of the chain has expired.
    #[error("the certificate has expired")]
    Expired,
    /// A certificate of the chain is not valid yet.
    #[error("the certificate is not valid yet")]
    NotYetValid,
    /// No valid path leads from the leaf to its domain's bundle.
    #[error("the chain does not lead to the bundle of {domain}: {problem}")]
    #[non_exhaustive]
    Untrusted {
        /// The domain that the leaf claims.
        domain: TrustDomain,
        /// What path validation found.
        problem: String,
    },
    /// The JWS algorithm is not the one that goes with the peer's key.
    #[error("the signature algorithm does not fit the certificate's key")]
    Algorithm,
    /// The JWS signature is malformed or wrong.
    #[error("the signature is wrong")]
    Signature,
}

/// Why a Workload API gave no SVID.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoSvid {
    /// Nothing answers at its address, or another service does.
    #[default]
    Unreachable,
    /// It has no identity for this process.
    NotRegistered,
    /// It has only these IDs for this process.
    OtherIds(Vec<SpiffeId>),
    /// It has the ID, but not with the hint that was asked for.
    OtherHints,
    /// Its answer cannot be used.
    Unusable,
}

/// An error and its causes on one bounded line. Part of the text is the server's, so control characters go.
#[cfg(any(feature = "workload-api", feature = "bundle-endpoint"))]
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    const MAX_CHARACTERS: usize = 500;
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line.chars().take(MAX_CHARACTERS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
