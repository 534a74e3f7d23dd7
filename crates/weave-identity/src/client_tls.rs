//! TLS for servers that are not agents, such as OPA or a bundle endpoint.

use std::{fmt, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        ResolvesClientCert, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs::default_provider},
    sign::CertifiedKey,
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};
use weave_id::SpiffeId;

use crate::{Identity, IdentityError, VerifiedPeer, VerifyError};

/// How a server shows who it is.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum ExpectedServer {
    /// By an SVID for this ID.
    Svid(SpiffeId),
    /// By a certificate for its host name, under one of these roots.
    HostName(Vec<CertificateDer<'static>>),
}

impl Identity {
    /// TLS 1.3 settings that present our current SVID to a server that is not an agent.
    pub fn client_tls(&self, server: ExpectedServer) -> Result<ClientConfig, IdentityError> {
        let identity = self.clone();
        let mut config = match server {
            ExpectedServer::Svid(id) => expecting(id, move |chain| identity.verify(chain))?,
            ExpectedServer::HostName(certificates) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates);
                builder()?.with_root_certificates(roots).with_no_client_auth()
            }
        };
        config.client_auth_cert_resolver = Arc::new(CurrentSvid(self.clone()));
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

/// Settings that accept only a server with an SVID for `id`, and present no certificate.
pub(crate) fn expecting(
    id: SpiffeId,
    verify: impl Fn(&[CertificateDer<'_>]) -> Result<VerifiedPeer, VerifyError> + Send + Sync + 'static,
) -> Result<ClientConfig, IdentityError> {
    let algorithms = default_provider().signature_verification_algorithms;
    let verifier = Arc::new(SvidVerifier { id, verify, algorithms });
    Ok(builder()?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

fn builder() -> Result<rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier>, IdentityError> {
    ClientConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(|error| IdentityError::Provider(error.to_string()))
}

#[derive(Debug)]
struct CurrentSvid(Identity);

impl ResolvesClientCert for CurrentSvid {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.svid().ok().map(|svid| svid.certified_key())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

struct SvidVerifier<F> {
    id: SpiffeId,
    verify: F,
    algorithms: WebPkiSupportedAlgorithms,
}

impl<F> fmt::Debug for SvidVerifier<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SvidVerifier").field(&self.id).finish()
    }
}

impl<F> ServerCertVerifier for SvidVerifier<F>
where
    F: Fn(&[CertificateDer<'_>]) -> Result<VerifiedPeer, VerifyError> + Send + Sync,
{
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chain = Vec::from_iter([leaf].into_iter().chain(issuers).map(|der| CertificateDer::from(&**der)));
        match (self.verify)(&chain) {
            Ok(server) if *server.id() == self.id => Ok(ServerCertVerified::assertion()),
            Ok(server) => Err(Error::General(format!("the server is {}, not {}", server.id(), self.id))),
            Err(error) => Err(Error::General(format!("the server is not {}: {error}", self.id))),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
