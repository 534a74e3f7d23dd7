use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use parking_lot::Mutex;
use rustls::{HandshakeKind, sign::SingleCertAndKey};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use weave_identity::{Bundles, VerifyError};
use weave_transport::{Directory, Repeat, ServerSettings, Transport, TransportError};

use crate::{fixture::*, foreign::*, http1};

#[tokio::test]
async fn the_caller_is_who_the_certificate_says_whatever_the_headers_claim() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let mut stream = dial(site.address, &config_of(&caller)).await.unwrap();
    let claim = "x-forwarded-client-cert: URI=spiffe://example.org/agent/admin\r\n";
    assert!(ask(&mut stream, claim).await.unwrap().ends_with(CALLER));

    let transport = caller.calling(site.address, once());
    assert_eq!(call(&transport, "/").await.unwrap(), CALLER);
    assert_eq!(transport.connect(&id(CALLEE)).await.unwrap().id(), &id(CALLEE));
}

#[tokio::test]
async fn a_connection_to_one_identity_never_carries_a_request_for_another() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let bank = id("spiffe://example.org/agent/bank");
    let directory = Directory::default()
        .with_peer(id(CALLEE), site.address.try_into().unwrap())
        .with_peer(bank.clone(), site.address.try_into().unwrap());
    let transport = Transport::new(caller.identity, Arc::new(directory), once().breaker(1, HOUR));
    call(&transport, "/").await.unwrap();

    for _ in 0..2 {
        let error = transport.send(&bank, Request::new(Bytes::new()), Repeat::Safe).await.unwrap_err();
        let expected = format!("expected {bank} at {}, but found {CALLEE}", site.address);
        assert_eq!((error.to_string(), error.is_transient()), (expected, false));
    }
    assert_eq!(site.seen.requests.get(), 1);
}

#[tokio::test]
async fn a_certificate_without_its_key_is_refused_at_both_ends() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let mut stream = dial(site.address, &client_config(Some(stolen(&caller, &callee)))).await.unwrap();
    assert!(ask(&mut stream, "").await.unwrap_err().to_string().contains("DecryptError"));

    let mut config = server_config(&callee, None);
    config.cert_resolver = Arc::new(SingleCertAndKey::from(stolen(&callee, &caller)));
    let (address, _) = listen(config, |_, stream| http1::serve(stream)).await;
    let error = call(&caller.calling(address, once()), "/").await.unwrap_err();
    assert!(matches!(error, TransportError::UntrustedPeer { reason: VerifyError::Signature, .. }), "{error}");
}

#[tokio::test]
async fn a_stranger_always_hears_the_alert_and_does_not_retry() {
    let (_, callee) = Workload::pair();
    let stranger = Workload::new(&ca("example.org"), CALLER);
    stranger.trust(callee.identity.bundles());
    let site = callee.serve(ServerSettings::default()).await;
    let relay = Relay::to(site.address).await;
    let transport = stranger.calling(relay.address, quick_retries());
    for calls in 1..=10 {
        let error = send(&transport, "/", Repeat::Safe).await.unwrap_err();
        assert!(matches!(error, TransportError::Refused { .. }) && !error.is_transient(), "{error}");
        assert_eq!(relay.dialled.get(), calls);
    }

    let mut eager = dial(site.address, &config_of(&stranger)).await.unwrap();
    let error = ask(&mut eager, &"x".repeat(1 << 20)).await.unwrap_err();
    assert!(error.to_string().contains("BadCertificate"), "{error}");
    assert_eq!(site.seen.requests.get(), 0);
}

#[tokio::test]
async fn a_caller_without_a_certificate_is_refused() {
    let site = Workload::pair().1.serve(ServerSettings::default()).await;
    let mut stream = dial(site.address, &client_config(None)).await.unwrap();
    assert!(ask(&mut stream, "").await.unwrap_err().to_string().contains("CertificateRequired"));
}

#[tokio::test]
async fn tls_1_2_is_refused() {
    let site = Workload::pair().1.serve(ServerSettings::default()).await;
    // A TLS 1.2 ClientHello: one cipher suite, and extensions for groups and signature algorithms.
    let hello = [
        &[22, 3, 1, 0, 63, 1, 0, 0, 59, 3, 3][..],
        &[7; 32],
        &[0, 0, 2, 0xc0, 0x2b, 1, 0, 0, 16, 0, 10, 0, 4, 0, 2, 0, 23, 0, 13, 0, 4, 0, 2, 4, 3],
    ];
    let mut socket = TcpStream::connect(site.address).await.unwrap();
    socket.write_all(&hello.concat()).await.unwrap();
    let mut answer = Vec::new();
    soon(socket.read_to_end(&mut answer)).await.unwrap();
    assert_eq!(answer, [21, 3, 3, 0, 2, 2, 70], "a fatal protocol_version alert");
}

#[tokio::test]
async fn neither_end_resumes_a_session() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let eager_to_resume = config_of(&caller);
    for _ in 0..2 {
        let mut stream = dial(site.address, &eager_to_resume).await.unwrap();
        ask(&mut stream, "").await.unwrap();
        assert_eq!(stream.get_ref().1.handshake_kind(), Some(HandshakeKind::Full));
        assert_eq!(stream.get_ref().1.tls13_tickets_received(), 0);
    }

    let kinds = Arc::new(Mutex::new(Vec::new()));
    let seen = kinds.clone();
    let (address, _) = listen(server_config(&callee, None), move |_, stream| {
        seen.lock().extend(stream.get_ref().1.handshake_kind());
        http1::serve(stream)
    })
    .await;
    let transport = caller.calling(address, once());
    call(&transport, "/").await.unwrap();
    caller.rotate(HOUR);
    call(&transport, "/").await.unwrap();
    assert_eq!(*kinds.lock(), [HandshakeKind::Full; 2]);
}

#[tokio::test]
async fn a_federated_peer_is_verified_against_its_own_domain_only() {
    let (home, abroad) = (ca("example.org"), ca("partner.org"));
    let mut both = Bundles::default();
    for ca in [&home, &abroad] {
        both.insert(ca.trust_domain().clone(), ca.bundles().roots(ca.trust_domain()).to_vec());
    }
    let federated = |issuer, name| {
        let mut workload = Workload::new(issuer, name);
        workload.trust(both.clone());
        workload.identity = workload.identity.allow_trust_domains(both.domains().cloned());
        workload
    };
    let site = federated(&home, CALLEE).serve(ServerSettings::default()).await;
    let partner = federated(&abroad, "spiffe://partner.org/agent/buyer");
    let answer = call(&partner.calling(site.address, once()), "/").await.unwrap();
    assert_eq!(answer, partner.identity.id().as_str());

    let error = call(&federated(&abroad, CALLER).calling(site.address, once()), "/").await.unwrap_err();
    assert!(matches!(error, TransportError::Refused { .. }), "{error}");
    let impostor = federated(&abroad, CALLEE).serve(ServerSettings::default()).await;
    let error = call(&partner.calling(impostor.address, once()), "/").await.unwrap_err();
    assert!(matches!(error, TransportError::UntrustedPeer { reason: VerifyError::Untrusted { .. }, .. }));
    assert_eq!(impostor.seen.requests.get(), 0);
}

#[tokio::test]
async fn another_port_of_the_resolved_host_must_prove_the_same_identity() {
    let (caller, callee) = Workload::pair();
    let first = callee.serve(ServerSettings::default()).await;
    let second = callee.serve(ServerSettings::default()).await;
    let other = caller.serve(ServerSettings::default()).await;
    let transport = caller.calling(first.address, once());

    call(&transport.on_port(second.address.port()), "/").await.unwrap();
    let error = call(&transport.on_port(other.address.port()), "/").await.unwrap_err();
    assert!(matches!(error, TransportError::WrongIdentity { .. }), "{error}");
    assert_eq!([&first, &second, &other].map(|site| site.seen.requests.get()), [0, 1, 0]);
    call(&transport, "/").await.unwrap();
    assert_eq!(first.seen.requests.get(), 1);
}
