//! An A2A agent behind ordinary TLS on loopback, which keeps what it was sent.

use std::{convert::Infallible, fs, net::SocketAddr, path::PathBuf, sync::Arc};

use bytes::Bytes;
use http::{Request, Response, request::Parts};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::{RootCertStore, ServerConfig, pki_types::PrivatePkcs8KeyDer, server::WebPkiClientVerifier};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use weave_agent::ExternalPeer;

pub(super) const CARD: &str = "/team/.well-known/agent-card.json";

pub(super) struct Host {
    pub(super) address: SocketAddr,
    pub(super) origin: String,
    directory: TempDir,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    card: String,
    /// What everything but the card is answered with, in place of a message.
    status: Option<u16>,
    connections: usize,
    saw_a_client_certificate: bool,
    requests: Vec<Parts>,
}

impl Host {
    /// Listens as `localhost`, with a certificate for `name`.
    pub(super) async fn start(name: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let origin = format!("https://localhost:{}", address.port());
        let host = Self { address, origin, directory: TempDir::new().unwrap(), state: Arc::default() };
        host.offer(&[("JSONRPC", &format!("{}/team/rpc", host.origin))]);

        let rcgen::CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed([name.into()]).unwrap();
        host.write("ca.pem", &format!("\u{feff}{}", cert.pem().replace('\n', "\r\n")));
        // A client certificate is asked for. One that is offered fails to verify, which `serve` notes.
        let mut roots = RootCertStore::empty();
        roots.add(cert.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let clients = clients.allow_unauthenticated().build().unwrap();
        let key = PrivatePkcs8KeyDer::from(signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients);
        let tls =
            TlsAcceptor::from(Arc::new(config.with_single_cert(vec![cert.into()], key.into()).unwrap()));

        let state = host.state.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, tls.clone(), state.clone()));
            }
        });
        host
    }

    pub(super) fn peer(&self) -> ExternalPeer {
        let url = format!("{}/team/", self.origin);
        ExternalPeer::new("partner", &url).unwrap().ca_cert_path(self.ca_cert_path())
    }

    pub(super) fn ca_cert_path(&self) -> PathBuf {
        self.directory.path().join("ca.pem")
    }

    pub(super) fn write(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// Publishes a card with these bindings and URLs.
    pub(super) fn offer(&self, interfaces: &[(&str, &str)]) {
        let interfaces: Vec<_> = interfaces
            .iter()
            .map(|(binding, url)| json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}))
            .collect();
        let card = json!({"name": "orchestrator", "version": "1", "supportedInterfaces": interfaces});
        self.state.lock().card = format!("{card:#}");
    }

    pub(super) fn answer_with(&self, status: u16) {
        self.state.lock().status = Some(status);
    }

    pub(super) fn card(&self) -> String {
        self.state.lock().card.clone()
    }

    pub(super) fn connections(&self) -> usize {
        self.state.lock().connections
    }

    pub(super) fn saw_a_client_certificate(&self) -> bool {
        self.state.lock().saw_a_client_certificate
    }

    pub(super) fn paths(&self) -> Vec<String> {
        self.state.lock().requests.iter().map(|head| head.uri.to_string()).collect()
    }

    /// The header's values over all requests.
    pub(super) fn header(&self, name: &str) -> Vec<String> {
        let state = self.state.lock();
        let values = state.requests.iter().flat_map(|head| head.headers.get_all(name));
        values.map(|value| value.to_str().unwrap().to_owned()).collect()
    }
}

async fn serve(socket: TcpStream, tls: TlsAcceptor, state: Arc<Mutex<State>>) {
    state.lock().connections += 1;
    match tls.accept(socket).await {
        Ok(stream) => {
            let service = service_fn(|request| answer(request, state.clone()));
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
        }
        Err(error) => {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            state.lock().saw_a_client_certificate |=
                matches!(cause, Some(rustls::Error::InvalidCertificate(_)));
        }
    }
}

async fn answer(
    request: Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let call: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
    let mut state = state.lock();
    let (status, body) = match state.status {
        _ if head.uri == CARD => (200, state.card.clone()),
        Some(status) => (status, format!("you sent {:?}", head.headers)),
        None => {
            let message = json!({"messageId": "1", "role": "ROLE_AGENT", "parts": [{"text": "bonjour"}]});
            (200, json!({"jsonrpc": "2.0", "id": call["id"], "result": {"message": message}}).to_string())
        }
    };
    state.requests.push(head);
    let response = Response::builder().status(status).header("content-type", "application/json");
    Ok(response.header("location", "/moved").body(body.into()).unwrap())
}
