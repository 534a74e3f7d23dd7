//! Whom a connection to PostgreSQL trusts. The modes are libpq's, but off loopback the default verifies.

use std::{env, io, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::url::{Host, Parameters, malformed};
use crate::sql::OpenError;

const BEGIN: &str = "-----BEGIN ";

/// Files are read for each connection, so a renewed one needs no restart.
#[derive(Clone, Default)]
pub(super) struct Tls {
    mode: PgSslMode,
    /// Whether the server is verified though no `sslmode` asks for that.
    pub(super) verifies_by_default: bool,
    /// The only CAs to trust; `None` for the system's.
    roots: Option<Pem>,
    client: Option<(Pem, Pem)>,
}

/// A parameter whose value is PEM text, or the path of a file of it.
#[derive(Clone)]
struct Pem {
    parameter: &'static str,
    value: String,
}

/// Who makes a connection's TLS.
pub(super) enum Handshake {
    BySqlx(Box<PgConnectOptions>),
    /// Beside any CA that it is given, sqlx trusts the system's.
    ByUs(Arc<ClientConfig>),
}

#[derive(Debug)]
struct NamedCa {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Tls {
    pub(super) fn of(parameters: &Parameters, host: &Host) -> Result<Self, OpenError> {
        use PgSslMode::{Disable, Prefer, Require, VerifyCa, VerifyFull};
        let asked = parameters.get("sslmode").map(str::parse::<PgSslMode>).transpose();
        let asked = asked.map_err(|_| malformed())?;
        if host.address.is_none() {
            return Ok(Self { mode: Disable, ..Self::default() });
        }
        let pem = |parameter| Some(Pem { parameter, value: parameters.get(parameter)?.to_owned() });
        let wants_system = parameters.get("sslrootcert") == Some("system");
        let roots = pem("sslrootcert").or_else(roots_at_home).filter(|_| !wants_system);
        let mode = match asked {
            None if host.is_loopback() && !wants_system => Prefer,
            Some(Require | VerifyCa) if roots.is_some() => VerifyCa,
            Some(Require) if wants_system => VerifyFull,
            // Anybody can get a certificate from a public CA, so only the name on it proves something.
            None | Some(VerifyCa) => VerifyFull,
            Some(mode) => mode,
        };
        let client = match (pem("sslcert"), pem("sslkey")) {
            (None, None) => None,
            (Some(certificate), Some(key)) => Some((certificate, key)),
            _ => return Err(OpenError::Url("needs both sslcert and sslkey, or neither".into())),
        };
        let verifies = matches!(mode, VerifyCa | VerifyFull);
        Ok(Self {
            mode,
            verifies_by_default: verifies && asked.is_none(),
            roots: roots.filter(|_| verifies),
            client: client.filter(|_| !matches!(mode, Disable)),
        })
    }

    /// It reads files, so it blocks.
    pub(super) fn prepare(&self, options: PgConnectOptions) -> io::Result<Handshake> {
        let Some(named) = &self.roots else {
            let mut options = options.ssl_mode(self.mode).ssl_root_cert_from_pem(Vec::new());
            if let Some((certificate, key)) = &self.client {
                options = options
                    .ssl_client_cert_from_pem(certificate.text()?)
                    .ssl_client_key_from_pem(key.text()?);
            }
            return Ok(Handshake::BySqlx(Box::new(options)));
        };
        let (provider, certificates) = (Arc::new(aws_lc_rs::default_provider()), named.certificates()?);
        let mut roots = RootCertStore::empty();
        for certificate in &certificates {
            roots.add(certificate.clone()).map_err(|_| named.unusable("holds a malformed certificate"))?;
        }
        let verifier = NamedCa {
            certificates,
            roots,
            checks_name: matches!(self.mode, PgSslMode::VerifyFull),
            algorithms: provider.signature_verification_algorithms,
        };
        let config = (ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions())
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Handshake::ByUs(Arc::new(match &self.client {
            None => config.with_no_client_auth(),
            Some((certificate, key)) => config
                .with_client_auth_cert(certificate.certificates()?, key.private_key()?)
                .map_err(|error| key.unusable(error))?,
        })))
    }
}

fn roots_at_home() -> Option<Pem> {
    let path = env::home_dir()?.join(".postgresql/root.crt");
    let value = path.to_str().filter(|_| path.exists())?.to_owned();
    Some(Pem { parameter: "~/.postgresql/root.crt", value })
}

impl Pem {
    /// The parser would pass over a block that follows a byte order mark, or another block on the same line.
    fn text(&self) -> io::Result<String> {
        let text = match self.value.contains(BEGIN) {
            true => self.value.clone().into_bytes(),
            false => std::fs::read(&self.value).map_err(|error| self.unusable(error))?,
        };
        Ok(String::from_utf8_lossy(&text).replace(BEGIN, &format!("\n{BEGIN}")))
    }

    fn certificates(&self) -> io::Result<Vec<CertificateDer<'static>>> {
        let text = self.text()?;
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        (certificates.ok().filter(|certificates| !certificates.is_empty()))
            .ok_or_else(|| self.unusable("holds no PEM certificate, or a damaged one"))
    }

    fn private_key(&self) -> io::Result<PrivateKeyDer<'static>> {
        // The parser's own message can quote a line of the key.
        PrivateKeyDer::from_pem_slice(self.text()?.as_bytes())
            .map_err(|_| self.unusable("holds no unencrypted PEM private key"))
    }

    fn unusable(&self, problem: impl std::fmt::Display) -> io::Error {
        io::Error::other(format!("{}: {problem}", self.parameter))
    }
}

impl ServerCertVerifier for NamedCa {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms)
        {
            // A self-signed certificate from `openssl req -x509` is marked as a CA's, which webpki refuses in
            // a server. It checks the dates first, and those errors are of other kinds.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.certificates.iter().any(|named| named[..] == leaf[..]) => {}
            verdict => verdict?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
