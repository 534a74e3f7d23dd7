//! Peers on plain rustls. They never check trust again, so whatever ends a connection is our side.

use std::{io, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::fixture::{Counter, Workload, soon};

pub(crate) type ClientStream = client::TlsStream<TcpStream>;
pub(crate) type ServerStream = server::TlsStream<TcpStream>;

pub(crate) fn key_of(workload: &Workload) -> Arc<CertifiedKey> {
    workload.identity.svid().unwrap().certified_key()
}

/// The certificate of `victim` with the private key of `thief`.
pub(crate) fn stolen(victim: &Workload, thief: &Workload) -> Arc<CertifiedKey> {
    Arc::new(CertifiedKey::new(key_of(victim).cert.clone(), key_of(thief).key.clone()))
}

/// Offers no ALPN, and resumes sessions if it is allowed to.
pub(crate) fn client_config(key: Option<Arc<CertifiedKey>>) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[&TLS13])
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyServer));
    match key {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    }
}

pub(crate) fn config_of(workload: &Workload) -> ClientConfig {
    client_config(Some(key_of(workload)))
}

pub(crate) async fn dial(address: SocketAddr, config: &ClientConfig) -> io::Result<ClientStream> {
    let socket = TcpStream::connect(address).await?;
    soon(TlsConnector::from(Arc::new(config.clone())).connect(address.ip().into(), socket)).await
}

pub(crate) async fn dial_http2(address: SocketAddr, workload: &Workload) -> h2::client::SendRequest<Bytes> {
    let mut config = config_of(workload);
    config.alpn_protocols = vec![b"h2".into()];
    let (sender, connection) = h2::client::handshake(dial(address, &config).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    sender
}

/// One HTTP/1.1 request, with `headers` added, and everything that comes back.
pub(crate) async fn ask(stream: &mut ClientStream, headers: &str) -> io::Result<String> {
    let request = format!("GET / HTTP/1.1\r\nhost: callee\r\nconnection: close\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    let mut response = String::new();
    soon(stream.read_to_string(&mut response)).await?;
    Ok(response)
}

/// Demands a client certificate, and hands out session tickets.
pub(crate) fn server_config(workload: &Workload, alpn: Option<&str>) -> ServerConfig {
    let provider = Arc::new(default_provider());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        workload.identity.bundles().roots(workload.identity.id().trust_domain()).to_vec(),
    );
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key_of(workload))));
    config.alpn_protocols = alpn.into_iter().map(Vec::from).collect();
    config
}

/// Gives each connection and its number to `serve`. The counter is of TCP connections.
pub(crate) async fn listen<F>(
    config: ServerConfig,
    serve: impl Fn(usize, ServerStream) -> F + Clone + Send + 'static,
) -> (SocketAddr, Counter)
where
    F: Future<Output: Send> + Send,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, dialled) = (listener.local_addr().unwrap(), Counter::default());
    let (acceptor, counter) = (TlsAcceptor::from(Arc::new(config)), dialled.clone());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (number, handshake, serve) = (counter.add(), acceptor.accept(socket), serve.clone());
            tokio::spawn(async move {
                if let Ok(stream) = handshake.await {
                    serve(number, stream).await;
                }
            });
        }
    });
    (address, dialled)
}

#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider().signature_verification_algorithms.supported_schemes()
    }
}
