//! `spiffe-rustls` as a second opinion. Its verifiers are private, so it is asked through handshakes in memory.

use std::sync::Arc;

use rustls::{
    ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection,
    crypto::aws_lc_rs::sign::any_supported_type,
    sign::{CertifiedKey, SingleCertAndKey},
};
use rustls_pki_types::CertificateDer;
use spiffe::X509Source;

use crate::{
    PATIENCE,
    pki::{Authority, Leaf},
    planner,
    scripted_api::{ScriptedApi, Stream, message},
};

pub(crate) struct Oracle {
    client: ClientConfig,
    server: ServerConfig,
    _api: (ScriptedApi, Stream),
}

impl Oracle {
    pub(crate) async fn trusting(root: &Authority, partner_root: CertificateDer<'_>) -> Self {
        let api = ScriptedApi::start();
        let stream = api.next_stream(Ok(message(root, &[planner()], Some(partner_root))));
        let source = X509Source::builder().endpoint(&api.endpoint).build();
        let source = tokio::time::timeout(PATIENCE, source).await.unwrap().unwrap();
        let client = spiffe_rustls::mtls_client(source.clone()).build().unwrap();
        Self { client, server: spiffe_rustls::mtls_server(source).build().unwrap(), _api: (api, stream) }
    }

    /// Whether it takes the chain both from a client and from a server.
    pub(crate) fn accepts(&self, leaf: &Leaf) -> bool {
        let key = CertifiedKey::new(leaf.chain.clone(), any_supported_type(&leaf.key_der()).unwrap());
        let presented = Arc::new(SingleCertAndKey::from(key));
        let (mut client, mut server) = (self.client.clone(), self.server.clone());
        client.client_auth_cert_resolver = presented.clone();
        server.cert_resolver = presented;
        handshake(client, self.server.clone()).is_ok() && handshake(self.client.clone(), server).is_ok()
    }
}

fn handshake(client: ClientConfig, server: ServerConfig) -> Result<(), rustls::Error> {
    let mut from = Connection::from(ClientConnection::new(client.into(), "localhost".try_into().unwrap())?);
    let mut to = Connection::from(ServerConnection::new(server.into())?);
    while from.is_handshaking() || to.is_handshaking() {
        let mut bytes = Vec::new();
        while from.wants_write() {
            from.write_tls(&mut bytes).unwrap();
        }
        assert!(!bytes.is_empty(), "the handshake stalled");
        let mut unread = &bytes[..];
        while !unread.is_empty() {
            to.read_tls(&mut unread).unwrap();
            to.process_new_packets()?;
        }
        std::mem::swap(&mut from, &mut to);
    }
    Ok(())
}
