use std::{fs, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    sync::watch,
};
use tokio_rustls::TlsAcceptor;
use weave_dev::{DevCa, ManualProvider};
use weave_identity::{BundleEndpoint, Credentials, Federated, Identity, IdentityError};

use crate::{HOUR, PATIENCE, ca, partner, planner, until};

/// Serves what the channel holds, until that is dropped.
async fn serve(key: Arc<CertifiedKey>, first: Value) -> (BundleEndpoint, watch::Sender<Value>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/bundle", listener.local_addr().unwrap());
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    let (acceptor, (sender, bundle)) = (TlsAcceptor::from(Arc::new(config)), watch::channel(first));
    tokio::spawn(async move {
        while let (Ok((socket, _)), Ok(_)) = (listener.accept().await, bundle.has_changed()) {
            let Ok(mut tls) = acceptor.accept(socket).await else { continue };
            let answer = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}", *bundle.borrow());
            if tls.read(&mut [0; 4096]).await.is_ok() && tls.write_all(answer.as_bytes()).await.is_ok() {
                tls.shutdown().await.ok();
            }
        }
    });
    (BundleEndpoint::new(partner().trust_domain().clone(), &url).unwrap(), sender)
}

fn bundle(sequence: u64, authorities: &[&DevCa]) -> Value {
    let root = |ca: &&DevCa| json!({"use": "x509-svid", "x5c": [BASE64_STANDARD.encode(&ca.bundles().roots(ca.trust_domain())[0])]});
    let keys = Vec::from_iter(authorities.iter().map(root).chain([json!({"use": "jwt-svid", "kid": "a"})]));
    json!({"keys": keys, "spiffe_sequence": sequence, "spiffe_refresh_hint": 1})
}

/// The provider has the roots of `first`.
async fn try_to_follow(
    endpoint: &BundleEndpoint,
    first: &DevCa,
    folder: &tempfile::TempDir,
) -> Result<Federated, IdentityError> {
    let credentials = Credentials::new(ca("example.org").issue(&planner(), HOUR).unwrap(), first.bundles());
    let provider = Arc::new(ManualProvider::new(credentials));
    Federated::follow(provider, vec![endpoint.clone()], Some(folder.path().into())).await
}

async fn follow(
    endpoint: &BundleEndpoint,
    first: &DevCa,
    folder: &tempfile::TempDir,
) -> (Identity, Federated) {
    let federated = try_to_follow(endpoint, first, folder).await.unwrap();
    let identity = Identity::new(planner(), Arc::new(federated.clone())).unwrap();
    (identity.allow_trust_domains([partner().trust_domain().clone()]), federated)
}

fn trusts(identity: &Identity, ca: &DevCa) -> bool {
    identity.verify(ca.issue(&partner(), HOUR).unwrap().chain()).is_ok()
}

async fn until_it_says(federated: &Federated, problem: &str) {
    let waiting = async {
        while !federated.problems().iter().any(|found| found.to_string().contains(problem)) {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("{:?}", federated.problems()));
}

#[tokio::test]
async fn roots_follow_the_endpoint_never_go_back_and_outlast_a_restart() {
    let ([old, new], folder) = ([ca("partner.example"), ca("partner.example")], tempfile::tempdir().unwrap());
    let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(folder.path().join("web.pem"), tls.cert.pem()).unwrap();
    let provider = default_provider();
    let key =
        CertifiedKey::from_der(vec![tls.cert.der().clone()], tls.signing_key.into(), &provider).unwrap();
    let (endpoint, served) = serve(Arc::new(key), bundle(1, &[&old, &new])).await;
    let endpoint = endpoint.web_roots(folder.path().join("web.pem"));

    let (identity, federated) = follow(&endpoint, &old, &folder).await;
    until(&identity, || trusts(&identity, &new)).await;
    served.send_replace(bundle(2, &[&new]));
    until(&identity, || !trusts(&identity, &old)).await;
    served.send_replace(json!({"error": "not found"}));
    until_it_says(&federated, "not a SPIFFE bundle").await;
    assert!(trusts(&identity, &new));
    drop((identity, federated));

    served.send_replace(bundle(1, &[&old]));
    let (identity, federated) = follow(&endpoint, &old, &folder).await;
    until_it_says(&federated, "sequence number 1").await;
    assert!(trusts(&identity, &new) && !trusts(&identity, &old));
    served.send_modify(|bundle| bundle["spiffe_sequence"] = Value::Null);
    until_it_says(&federated, "no sequence number").await;
    served.send_replace(bundle(3, &[]));
    until(&identity, || !trusts(&identity, &new)).await;
    assert!(!trusts(&identity, &old));
}

#[tokio::test]
async fn a_saved_bundle_that_cannot_be_read_does_not_bring_the_first_roots_back() {
    let ([first, next], folder) =
        ([ca("partner.example"), ca("partner.example")], tempfile::tempdir().unwrap());
    let (endpoint, _served) =
        serve(first.issue(&partner(), HOUR).unwrap().certified_key(), bundle(2, &[&next])).await;
    let endpoint = endpoint.served_by(partner());
    let (identity, federated) = follow(&endpoint, &first, &folder).await;
    // The request after the one that was saved fails, since the server's root has gone.
    until_it_says(&federated, "unknown authority").await;
    drop((identity, federated));

    let saved = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    fs::write(&saved, r#"{"keys": ["#).unwrap();
    let refusal = try_to_follow(&endpoint, &first, &folder).await.unwrap_err().to_string();
    assert!(refusal.contains(saved.to_str().unwrap()), "{refusal}");
}

#[tokio::test]
async fn an_endpoint_must_show_the_expected_svid_under_roots_that_we_have() {
    let ([real, forged], folder) =
        ([ca("partner.example"), ca("partner.example")], tempfile::tempdir().unwrap());
    let server = "spiffe://partner.example/spire/server".parse().unwrap();
    for (signer, id, problem) in
        [(&forged, &server, "unknown authority"), (&real, &partner(), "agent/buyer, not")]
    {
        let (endpoint, _served) =
            serve(signer.issue(id, HOUR).unwrap().certified_key(), bundle(9, &[&forged])).await;
        let (identity, federated) = follow(&endpoint.served_by(server.clone()), &real, &folder).await;
        until_it_says(&federated, problem).await;
        assert!(trusts(&identity, &real) && !trusts(&identity, &forged));
    }
}
