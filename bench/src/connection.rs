//! A plain client with a certificate: the same for every server.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, aws_lc_rs::default_provider, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    sign::SingleCertAndKey,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use weave::identity::Identity;

use crate::site::{Site, id};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Http {
    One,
    Two,
}

/// Opens connections to one server, under one identity.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) address: SocketAddr,
    http: Http,
    tls: TlsConnector,
}

pub(crate) enum Connection {
    One(http1::SendRequest<Full<Bytes>>),
    Two(http2::SendRequest<Full<Bytes>>),
    /// To a proxy or a gateway.
    Plain(http1::SendRequest<Full<Bytes>>, Plain),
}

/// What each request without TLS has.
#[derive(Clone)]
pub(crate) struct Plain {
    pub(crate) address: SocketAddr,
    /// What comes before a binding's path.
    pub(crate) prefix: &'static str,
    pub(crate) token: Option<String>,
}

#[derive(Debug)]
struct SvidVerifier(Identity, Arc<CryptoProvider>);

impl Dialer {
    pub(crate) fn new(site: &Site, caller: &str, address: SocketAddr, http: Http) -> Result<Self> {
        let (provider, (identity, _)) = (Arc::new(default_provider()), site.ca.identity(&id(caller)?)?);
        let svid = site.ca.issue(identity.id(), Duration::from_secs(3600))?;
        let mut config = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(SvidVerifier(identity, provider)))
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(svid.certified_key())));
        config.alpn_protocols = vec![if http == Http::Two { "h2" } else { "http/1.1" }.into()];
        config.resumption = Resumption::disabled();
        Ok(Self { address, http, tls: Arc::new(config).into() })
    }

    pub(crate) async fn handshake(&self) -> Result<TlsStream<TcpStream>> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        Ok(self.tls.connect(self.address.ip().into(), socket).await?)
    }

    pub(crate) async fn connect(&self) -> Result<Connection> {
        let stream = TokioIo::new(self.handshake().await?);
        if self.http == Http::One {
            let (sender, connection) = http1::handshake(stream).await?;
            tokio::spawn(connection);
            return Ok(Connection::One(sender));
        }
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        Ok(Connection::Two(sender))
    }
}

impl Plain {
    pub(crate) async fn connect(&self) -> Result<Connection> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Connection::Plain(sender, self.clone()))
    }
}

impl Connection {
    /// A POST of A2A 1.0.
    pub(crate) async fn post(
        &mut self,
        path: &str,
        media_type: &str,
        body: impl Into<Bytes>,
    ) -> Result<Response<Incoming>> {
        let request = |request: http::request::Builder| {
            request
                .header("content-type", media_type)
                .header("a2a-version", "1.0")
                .body(Full::new(body.into()))
        };
        Ok(match self {
            Self::One(sender) => {
                sender.ready().await?;
                sender.send_request(request(Request::post(path).header("host", "localhost"))?).await?
            }
            Self::Plain(sender, Plain { address, prefix, token }) => {
                let post = Request::post(format!("{prefix}{path}")).header("host", address.to_string());
                let post = token
                    .iter()
                    .fold(post, |post, token| post.header("authorization", format!("Bearer {token}")));
                sender.ready().await?;
                sender.send_request(request(post)?).await?
            }
            Self::Two(sender) => {
                sender.send_request(request(Request::post(format!("https://localhost{path}")))?).await?
            }
        })
    }

    /// Another handle on it, for a stream of its own.
    pub(crate) fn share(&self) -> Option<Self> {
        let Self::Two(sender) = self else { return None };
        Some(Self::Two(sender.clone()))
    }
}

impl ServerCertVerifier for SvidVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verified = self.0.verify(&[leaf.clone().into_owned()]);
        verified.map(|_| ServerCertVerified::assertion()).map_err(|error| Error::General(error.to_string()))
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("only TLS 1.3 is offered".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.1.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.signature_verification_algorithms.supported_schemes()
    }
}
