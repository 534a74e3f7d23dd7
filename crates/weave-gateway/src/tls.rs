//! TLS towards browsers. Their certificate is renewed every few weeks, so its files are read again.

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use weave_guard::SecretSource;

use crate::Error;

const READ_EVERY: Duration = Duration::from_secs(5);

/// Where TLS ends.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Tls {
    /// There is none, so only loopback is served.
    #[default]
    Loopback,
    /// At the gateway. The two PEM files are read again when they change.
    Files {
        /// The certificate, then its intermediates.
        certificate: PathBuf,
        /// Its key.
        private_key: PathBuf,
    },
    /// At a load balancer, which adds the client's address to `X-Forwarded-For`.
    EndsBefore,
}

#[derive(Debug)]
pub(crate) struct Certificate {
    files: Files,
    current: RwLock<Arc<CertifiedKey>>,
}

#[derive(Debug)]
struct Files {
    certificate: PathBuf,
    private_key: PathBuf,
}

impl Certificate {
    pub(crate) fn of(tls: &Tls) -> Result<Option<Arc<Self>>, Error> {
        let Tls::Files { certificate, private_key } = tls.clone() else { return Ok(None) };
        let files = Files { certificate, private_key };
        Ok(Some(Arc::new(Self { current: RwLock::new(files.read()?.into()), files })))
    }

    pub(crate) fn server_config(self: Arc<Self>) -> Result<Arc<ServerConfig>, Error> {
        let versions = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::setting("certificate_path", error))?;
        let mut config = versions.with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config.into())
    }

    /// The two files do not change at the same instant, so while they do not fit, the last pair stays.
    pub(crate) async fn follow(self: Arc<Self>) {
        let mut reported = None;
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let problem = self.files.read().map(|pair| *self.current.write() = pair.into()).err();
            let problem = problem.map(|problem| problem.to_string());
            if let Some(problem) = problem.as_ref().filter(|_| problem != reported) {
                tracing::warn!(problem, "the gateway keeps its last certificate");
            }
            reported = problem;
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().clone())
    }
}

impl Files {
    fn read(&self) -> Result<CertifiedKey, Error> {
        let text =
            |key, path| SecretSource::file(path).read().map_err(|problem| Error::setting(key, problem));
        let chain = CertificateDer::pem_slice_iter(text("certificate_path", &self.certificate)?.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or_else(|| Error::setting("certificate_path", "holds no certificate in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(text("private_key_path", &self.private_key)?.as_bytes())
            .map_err(|_| Error::setting("private_key_path", "holds no unencrypted private key in PEM"))?;
        CertifiedKey::from_der(chain, key, &default_provider()).map_err(|error| {
            Error::setting("private_key_path", format!("does not fit the certificate: {error}"))
        })
    }
}
