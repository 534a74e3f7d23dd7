//! The server, as seen by the `spiffe` crate's client.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, net::UnixListener},
    path::PathBuf,
    time::Duration,
};

use futures::{Stream, StreamExt};
use spiffe::{JwtSvid, WorkloadApiClient, WorkloadApiError, transport::Endpoint};
use tempfile::TempDir;
use tonic::Code;
use weave_dev::{DevError, WorkloadServer, WorkloadServerBuilder};

use crate::{ca, planner};

struct Running {
    server: WorkloadServer,
    client: WorkloadApiClient,
    socket: PathBuf,
    _dir: TempDir,
}

fn builder() -> WorkloadServerBuilder {
    WorkloadServer::builder(ca("example.org"), planner())
}

async fn start(builder: WorkloadServerBuilder) -> Running {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("api.sock");
    let server = builder.bind(&socket).await.unwrap();
    let client = WorkloadApiClient::connect_to(server.endpoint()).await.unwrap();
    Running { server, client, socket, _dir: dir }
}

async fn next<T>(stream: &mut (impl Stream<Item = T> + Unpin)) -> Option<T> {
    tokio::time::timeout(Duration::from_secs(30), stream.next()).await.unwrap()
}

#[tokio::test]
async fn svids_come_with_own_and_federated_bundles_kept_apart() {
    let partner = ca("partner.example");
    let api = start(builder().federate(&partner)).await;
    let context = api.client.fetch_x509_context().await.unwrap();
    assert_eq!(context.svids().len(), 1);
    assert_eq!(context.svids()[0].spiffe_id().to_string(), planner().as_str());

    for bundles in [&**context.bundle_set(), &api.client.fetch_x509_bundles().await.unwrap()] {
        assert_eq!(bundles.len(), 2);
        let foreign = bundles.get(&"partner.example".try_into().unwrap()).unwrap();
        let roots: Vec<_> = foreign.authorities().iter().map(spiffe::Certificate::as_bytes).collect();
        assert_eq!(roots, [&*partner.bundles().roots(partner.trust_domain())[0]]);
    }
}

#[tokio::test]
async fn an_open_stream_gets_each_rotation_with_a_new_key() {
    let api = start(builder().lifetime(Duration::from_secs(1))).await;
    let mut stream = Box::pin(api.client.stream_x509_svids().await.unwrap());
    let mut keys = std::collections::HashSet::new();
    for _ in 0..3 {
        assert!(keys.insert(next(&mut stream).await.unwrap().unwrap().private_key().as_bytes().to_vec()));
    }
}

#[tokio::test]
async fn jwt_svids_verify_against_the_jwt_bundle_and_by_the_validate_call() {
    let api = start(builder()).await;
    let token = api.client.fetch_jwt_token(["hub"], None).await.unwrap();
    let bundles = api.client.fetch_jwt_bundles().await.unwrap();
    let offline = JwtSvid::parse_and_validate(&token, &bundles, &["hub"]).unwrap();
    assert_eq!(offline.spiffe_id().to_string(), planner().as_str());

    assert_eq!(api.client.validate_jwt_token("hub", &token).await.unwrap().audience(), ["hub"]);
    assert!(api.client.validate_jwt_token("other", &token).await.unwrap_err().is_invalid_argument());
    let stranger = start(builder()).await;
    assert!(stranger.client.validate_jwt_token("hub", &token).await.unwrap_err().is_invalid_argument());
}

#[tokio::test]
async fn a_jwt_svid_needs_an_audience_and_the_sockets_own_id() {
    let api = start(builder()).await;
    assert!(api.client.fetch_jwt_token([""; 0], None).await.unwrap_err().is_invalid_argument());
    let admin = spiffe::SpiffeId::new("spiffe://example.org/agent/admin").unwrap();
    let refused = api.client.fetch_jwt_token(["hub"], Some(&admin)).await;
    assert!(matches!(refused, Err(WorkloadApiError::NoIdentityIssued)));
}

#[tokio::test]
async fn every_call_without_the_exact_header_is_refused() {
    let api = start(builder()).await;
    let channel =
        spiffe::transport::connect(&Endpoint::parse(&api.server.endpoint()).unwrap()).await.unwrap();
    let mut grpc = tonic::client::Grpc::new(channel);
    for method in ["FetchX509SVID", "FetchX509Bundles", "FetchJWTSVID", "FetchJWTBundles", "ValidateJWTSVID"]
    {
        for header in [None, Some("True")] {
            let mut request = tonic::Request::new(());
            if let Some(value) = header {
                request.metadata_mut().insert("workload.spiffe.io", value.parse().unwrap());
            }
            let path: http::uri::PathAndQuery = format!("/SpiffeWorkloadAPI/{method}").parse().unwrap();
            grpc.ready().await.unwrap();
            let codec = tonic_prost::ProstCodec::<(), ()>::default();
            let status = grpc.server_streaming(request, path, codec).await.unwrap_err();
            assert_eq!(status.code(), Code::InvalidArgument);
            assert!(status.message().contains("workload.spiffe.io"), "{method}: {status}");
        }
    }
}

#[tokio::test]
async fn withdrawal_ends_streams_and_denies_calls_until_restored() {
    let api = start(builder()).await;
    let mut stream = Box::pin(api.client.stream_x509_svids().await.unwrap());
    next(&mut stream).await.unwrap().unwrap();

    api.server.withdraw();
    assert!(matches!(next(&mut stream).await, Some(Err(WorkloadApiError::NoIdentityIssued))));
    assert!(matches!(api.client.fetch_x509_svid().await, Err(WorkloadApiError::NoIdentityIssued)));
    assert!(matches!(
        api.client.fetch_jwt_token(["hub"], None).await,
        Err(WorkloadApiError::NoIdentityIssued)
    ));

    api.server.restore();
    api.client.fetch_x509_svid().await.unwrap();
}

#[tokio::test]
async fn the_socket_is_private_and_goes_with_the_server() {
    let api = start(builder()).await;
    assert_eq!(fs::metadata(&api.socket).unwrap().permissions().mode() & 0o777, 0o600);
    let mut stream = Box::pin(api.client.stream_x509_svids().await.unwrap());
    next(&mut stream).await.unwrap().unwrap();

    drop(api.server);
    assert!(!api.socket.exists());
    assert!(!matches!(next(&mut stream).await, Some(Ok(_))));
}

#[tokio::test]
async fn only_an_abandoned_socket_is_replaced() {
    let api = start(builder()).await;
    assert!(builder().bind(&api.socket).await.unwrap_err().to_string().contains("api.sock"));
    WorkloadApiClient::connect_to(api.server.endpoint()).await.unwrap().fetch_x509_svid().await.unwrap();

    let file = api.socket.with_file_name("notes.txt");
    fs::write(&file, "keep").unwrap();
    assert!(matches!(builder().bind(&file).await, Err(DevError::Io { .. })));
    assert_eq!(fs::read_to_string(&file).unwrap(), "keep");

    let abandoned = api.socket.with_file_name("old.sock");
    drop(UnixListener::bind(&abandoned).unwrap());
    builder().bind(&abandoned).await.unwrap();
}

#[tokio::test]
async fn an_identity_that_could_not_work_is_refused_at_start() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("api.sock");
    let foreign = WorkloadServer::builder(ca("partner.example"), planner()).bind(&socket).await;
    assert!(matches!(foreign, Err(DevError::ForeignId { .. })));
    assert!(matches!(
        builder().lifetime(Duration::ZERO).bind(&socket).await,
        Err(DevError::LifetimeTooShort)
    ));
}
