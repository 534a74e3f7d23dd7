//! The listener that both servers share.

use std::{convert::Infallible, error::Error, sync::Arc};

use hyper::{
    Request, Response,
    body::{Body, Incoming},
    service::Service,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// As the reference agent's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Serves on loopback and prints its address: with mutual TLS if given a certificate, its key and a CA's.
pub async fn serve<S, B>(service: S, pem_files: &[String]) -> Result<()>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let tls = (!pem_files.is_empty()).then(|| acceptor(pem_files)).transpose()?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!(r#"{{"address": "{}"}}"#, listener.local_addr()?);
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let (service, tls) = (service.clone(), tls.clone());
        tokio::spawn(async move {
            let http = auto::Builder::new(TokioExecutor::new());
            match tls {
                Some(tls) => http.serve_connection(TokioIo::new(tls.accept(socket).await?), service).await,
                None => http.serve_connection(TokioIo::new(socket), service).await,
            }
        });
    }
}

fn acceptor(pem_files: &[String]) -> Result<TlsAcceptor> {
    let [certificate, key, ca] = pem_files else { return Err("expected CERTIFICATE KEY CA".into()) };
    let (provider, mut roots) = (Arc::new(default_provider()), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_file(ca)?)?;
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
        )
        .with_single_cert(
            vec![CertificateDer::from_pem_file(certificate)?],
            PrivateKeyDer::from_pem_file(key)?,
        )?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(Arc::new(config).into())
}
