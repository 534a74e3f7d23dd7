//! TLS settings for one handshake.
//!
//! Each handshake gets a config of its own, so the connection knows exactly which certificate it
//! presented and what the verifier concluded.

use std::sync::{Arc, LazyLock, OnceLock};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible,
    ServerConfig, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, aws_lc_rs::default_provider, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ClientHello, NoServerSessionStorage, ResolvesServerCert,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use weave_id::SpiffeId;
use weave_identity::{Identity, Svid, VerifiedPeer, VerifyError};

pub(crate) const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(default_provider()));

/// Without an SVID, the handshake ends in an `access_denied` alert.
pub(crate) fn server_config(own: Option<&Svid>, verifier: Arc<PeerVerifier>) -> Result<ServerConfig, Error> {
    let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(Presented(own.map(Svid::certified_key))));
    config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
    // A resumed handshake would skip the verifier.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// Tells a shared port whom a client expects. It is offered as an ALPN protocol that no server picks, which leaves
/// SNI to routers on the way. A digest, since a protocol's name is shorter than an ID may be.
pub(crate) fn hint(id: &SpiffeId) -> Vec<u8> {
    format!("weave-to/{}", URL_SAFE_NO_PAD.encode(digest(&SHA256, id.as_str().as_bytes()))).into()
}

pub(crate) fn client_config(own: &Svid, verifier: Arc<PeerVerifier>) -> Result<ClientConfig, Error> {
    let hint = verifier.expected.as_ref().map(hint);
    let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own.certified_key())));
    config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
    config.alpn_protocols.extend(hint);
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// Verifies the peer of one handshake and keeps the verdict.
#[derive(Debug)]
pub(crate) struct PeerVerifier {
    identity: Identity,
    expected: Option<SpiffeId>,
    verdict: OnceLock<Result<VerifiedPeer, Rejection>>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Rejection {
    #[error(transparent)]
    Untrusted(VerifyError),
    #[error("the peer is {0}")]
    WrongIdentity(SpiffeId),
}

impl PeerVerifier {
    pub(crate) fn any_trusted(identity: Identity) -> Arc<Self> {
        Arc::new(Self { identity, expected: None, verdict: OnceLock::new() })
    }

    pub(crate) fn expecting(identity: Identity, id: SpiffeId) -> Arc<Self> {
        Arc::new(Self { identity, expected: Some(id), verdict: OnceLock::new() })
    }

    /// Meaningful only once the handshake has succeeded, which proves that the peer holds the key.
    pub(crate) fn peer(&self) -> Option<VerifiedPeer> {
        self.verdict.get()?.as_ref().ok().cloned()
    }

    pub(crate) fn rejection(&self) -> Option<Rejection> {
        self.verdict.get()?.as_ref().err().cloned()
    }

    fn verify(&self, leaf: &CertificateDer<'_>, issuers: &[CertificateDer<'_>]) -> Result<(), Error> {
        let chain: Vec<_> = [leaf].into_iter().chain(issuers).map(|der| der.clone().into_owned()).collect();
        let verdict = match self.identity.verify(&chain) {
            Err(error) => Err(Rejection::Untrusted(error)),
            Ok(peer) if self.expected.as_ref().is_some_and(|id| id != peer.id()) => {
                Err(Rejection::WrongIdentity(peer.id().clone()))
            }
            Ok(peer) => Ok(peer),
        };
        let accepted = verdict.is_ok();
        if self.verdict.set(verdict).is_ok() && accepted {
            return Ok(());
        }
        // One alert, `bad_certificate`, for every reason: a stranger learns nothing about whom we trust.
        Err(CertificateError::NotValidForName.into())
    }
}

/// The methods that rustls asks of both kinds of verifier.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            PROVIDER.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(leaf, issuers).map(|()| ServerCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ClientCertVerifier for PeerVerifier {
    fn client_auth_mandatory(&self) -> bool {
        true
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(leaf, issuers).map(|()| ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

#[derive(Debug)]
struct Presented(Option<Arc<CertifiedKey>>);

impl ResolvesServerCert for Presented {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.clone()
    }
}
