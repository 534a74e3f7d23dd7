//! JWS signatures with SVID keys. The key fixes the algorithm, so a token cannot choose a weaker one.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, ParsedPublicKey, VerificationAlgorithm},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rustls::{SignatureScheme, sign::SigningKey};
use rustls_pki_types::PrivateKeyDer;
use x509_parser::{oid_registry as oid, x509::SubjectPublicKeyInfo};

use crate::{IdentityError, VerifyError};

#[derive(Clone, Copy)]
pub(crate) enum Algorithm {
    Es256,
    Es384,
    Es512,
    Rs256,
    EdDsa,
}

pub(crate) enum Signer {
    /// TLS encodes ECDSA signatures in ASN.1 and JWS does not, so the TLS key cannot serve.
    Ecdsa(EcdsaKeyPair),
    Tls(Box<dyn rustls::sign::Signer>),
}

impl Algorithm {
    pub(crate) fn of(key: &SubjectPublicKeyInfo<'_>) -> Option<Self> {
        let kind = &key.algorithm.algorithm;
        if *kind == oid::OID_PKCS1_RSAENCRYPTION {
            return Some(Self::Rs256);
        }
        if *kind == oid::OID_SIG_ED25519 {
            return Some(Self::EdDsa);
        }
        if *kind != oid::OID_KEY_TYPE_EC_PUBLIC_KEY {
            return None;
        }
        let curve = key.algorithm.parameters.as_ref()?.as_oid().ok()?;
        [
            (oid::OID_EC_P256, Self::Es256),
            (oid::OID_NIST_EC_P384, Self::Es384),
            (oid::OID_NIST_EC_P521, Self::Es512),
        ]
        .into_iter()
        .find_map(|(known, algorithm)| (known == curve).then_some(algorithm))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Es256 => "ES256",
            Self::Es384 => "ES384",
            Self::Es512 => "ES512",
            Self::Rs256 => "RS256",
            Self::EdDsa => "EdDSA",
        }
    }

    fn verifier(self) -> &'static dyn VerificationAlgorithm {
        match self {
            Self::Es256 => &signature::ECDSA_P256_SHA256_FIXED,
            Self::Es384 => &signature::ECDSA_P384_SHA384_FIXED,
            Self::Es512 => &signature::ECDSA_P521_SHA512_FIXED,
            Self::Rs256 => &signature::RSA_PKCS1_2048_8192_SHA256,
            Self::EdDsa => &signature::ED25519,
        }
    }
}

impl Signer {
    pub(crate) fn new(algorithm: Algorithm, der: &PrivateKeyDer<'_>, tls: &dyn SigningKey) -> Option<Self> {
        let ecdsa = |curve| EcdsaKeyPair::from_private_key_der(curve, der.secret_der()).ok().map(Self::Ecdsa);
        match algorithm {
            Algorithm::Es256 => ecdsa(&signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            Algorithm::Es384 => ecdsa(&signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            Algorithm::Es512 => ecdsa(&signature::ECDSA_P521_SHA512_FIXED_SIGNING),
            Algorithm::Rs256 => tls.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256]).map(Self::Tls),
            Algorithm::EdDsa => tls.choose_scheme(&[SignatureScheme::ED25519]).map(Self::Tls),
        }
    }

    pub(crate) fn sign(&self, input: &[u8]) -> Result<String, IdentityError> {
        let encoded = match self {
            Self::Ecdsa(key) => {
                key.sign(&SystemRandom::new(), input).ok().map(|raw| URL_SAFE_NO_PAD.encode(raw))
            }
            Self::Tls(key) => key.sign(input).ok().map(|raw| URL_SAFE_NO_PAD.encode(raw)),
        };
        encoded.ok_or(IdentityError::Signing)
    }
}

/// A public key, ready to verify with.
pub(crate) struct PublicKey(Algorithm, ParsedPublicKey);

impl PublicKey {
    pub(crate) fn new(key: &SubjectPublicKeyInfo<'_>) -> Result<Self, VerifyError> {
        let algorithm = Algorithm::of(key).ok_or(VerifyError::Algorithm)?;
        let parsed = ParsedPublicKey::new(algorithm.verifier(), &key.subject_public_key.data);
        Ok(Self(algorithm, parsed.map_err(|_| VerifyError::Signature)?))
    }

    pub(crate) fn verify(&self, algorithm: &str, input: &[u8], signature: &str) -> Result<(), VerifyError> {
        if self.0.name() != algorithm {
            return Err(VerifyError::Algorithm);
        }
        let signature = URL_SAFE_NO_PAD.decode(signature).map_err(|_| VerifyError::Signature)?;
        self.1.verify_sig(input, &signature).map_err(|_| VerifyError::Signature)
    }
}
