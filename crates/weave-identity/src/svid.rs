use std::{fmt, sync::Arc, time::SystemTime};

use rustls::{crypto::aws_lc_rs::sign::any_supported_type, sign::CertifiedKey};
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use weave_id::SpiffeId;
use zeroize::Zeroizing;

use crate::{IdentityError, certificate::Certificate, jws};

/// This workload's X.509-SVID: a certificate chain and its private key. Cheap to clone.
#[derive(Clone)]
pub struct Svid(Arc<Inner>);

struct Inner {
    id: SpiffeId,
    valid_from: SystemTime,
    expires_at: SystemTime,
    tls: Arc<CertifiedKey>,
    algorithm: jws::Algorithm,
    signer: jws::Signer,
}

impl Svid {
    /// Pairs a chain, leaf first, with its key. The leaf must keep SPIFFE's rules and the key must be its own.
    pub fn from_der(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, IdentityError> {
        let key = Zeroizing::new(key);
        let leaf = Certificate::leaf_of(&chain).map_err(IdentityError::InvalidSvid)?;
        let id = leaf.workload_id().map_err(IdentityError::InvalidSvid)?;
        let algorithm = jws::Algorithm::of(leaf.public_key()).ok_or(IdentityError::UnusableKey)?;
        let (mut valid_from, mut expires_at) = (leaf.valid_from(), leaf.expires_at());
        for issuer in &chain[1..] {
            let issuer = Certificate::parse(issuer).map_err(IdentityError::InvalidSvid)?;
            valid_from = valid_from.max(issuer.valid_from());
            expires_at = expires_at.min(issuer.expires_at());
        }

        let tls = CertifiedKey::new(chain, any_supported_type(&key).map_err(|_| IdentityError::UnusableKey)?);
        tls.keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => IdentityError::KeyMismatch,
            _ => IdentityError::InvalidSvid(crate::VerifyError::Malformed),
        })?;
        let signer = jws::Signer::new(algorithm, &key, &*tls.key).ok_or(IdentityError::UnusableKey)?;
        Ok(Self(Arc::new(Inner { id, valid_from, expires_at, tls: Arc::new(tls), algorithm, signer })))
    }

    /// The ID in the leaf.
    pub fn id(&self) -> &SpiffeId {
        &self.0.id
    }

    /// The latest start in the chain.
    pub fn valid_from(&self) -> SystemTime {
        self.0.valid_from
    }

    /// The earliest expiry in the chain.
    pub fn expires_at(&self) -> SystemTime {
        self.0.expires_at
    }

    /// The certificates, leaf first.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.tls.cert
    }

    /// The chain and key, as a rustls certificate resolver returns them.
    pub fn certified_key(&self) -> Arc<CertifiedKey> {
        Arc::clone(&self.0.tls)
    }

    /// The JWS `alg` that goes with the key: `ES256`, `ES384`, `ES512`, `RS256` or `EdDSA`.
    pub fn jws_algorithm(&self) -> &'static str {
        self.0.algorithm.name()
    }

    /// Signs a JWS signing input (`header.payload`) and returns the signature in base64url.
    pub fn sign_jws(&self, signing_input: &[u8]) -> Result<String, IdentityError> {
        self.0.signer.sign(signing_input)
    }
}

impl fmt::Debug for Svid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Svid")
            .field("id", self.id())
            .field("expires_at", &self.expires_at())
            .finish_non_exhaustive()
    }
}
