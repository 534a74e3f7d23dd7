use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use tokio::time::{Instant, sleep};
use weave_identity::Bundles;
use weave_transport::{Listener, ServerSettings, TransportError};

use crate::{fixture::*, foreign::*};

const SHORT: Duration = Duration::from_secs(3);

/// The ways in which `us` comes to stop trusting a connection with `peer`.
#[derive(Clone, Copy)]
enum Loss {
    PeerExpires,
    OwnExpires,
    BundleGoes,
    Withdrawn,
}

impl Loss {
    fn prepare(self, us: &Workload, peer: &Workload) {
        match self {
            Self::PeerExpires => peer.rotate(SHORT),
            Self::OwnExpires => us.rotate(SHORT),
            Self::BundleGoes | Self::Withdrawn => {}
        }
    }

    /// Returns the moment before which the connection must stay open.
    fn strike(self, us: &Workload, peer: &Workload) -> SystemTime {
        let expiry = us.identity.svid().unwrap().expires_at().min(peer.identity.svid().unwrap().expires_at());
        match self {
            Self::PeerExpires => return expiry,
            // A newer certificate does not extend the one that this connection saw.
            Self::OwnExpires => {
                us.rotate(HOUR);
                return expiry;
            }
            Self::BundleGoes => us.trust(Bundles::default()),
            Self::Withdrawn => us.withdraw(),
        }
        SystemTime::now()
    }
}

async fn server_cuts(loss: Loss) {
    let (caller, callee) = Workload::pair();
    loss.prepare(&callee, &caller);
    let site = callee.serve(ServerSettings::default()).await;
    let mut sender = dial_http2(site.address, &caller).await;
    let mut get =
        |path| sender.send_request(Request::get(format!("https://callee{path}")).body(()).unwrap(), true);
    let (stream, waiting) = (get("/endless").unwrap().0, get("/wait").unwrap().0);
    let mut stream = soon(stream).await.unwrap().into_body();
    assert_eq!(soon(stream.data()).await.unwrap().unwrap(), "open");
    site.seen.open.reaches(2).await;

    let earliest = loss.strike(&callee, &caller);
    assert!(soon(stream.data()).await.unwrap().is_err());
    assert!(SystemTime::now() >= earliest);
    assert!(soon(waiting).await.is_err());
    site.seen.open.reaches(0).await;
}

async fn client_cuts(loss: Loss, reason: &str) {
    let (caller, callee) = Workload::pair();
    loss.prepare(&caller, &callee);
    let (address, _) = listen(server_config(&callee, Some("h2")), |_, stream| async {
        let mut connection = h2::server::handshake(stream).await.unwrap();
        let mut streams = Vec::new();
        while let Some(Ok((_, mut reply))) = connection.accept().await {
            let mut stream = reply.send_response(Response::new(()), false).unwrap();
            stream.send_data(Bytes::from("open"), false).unwrap();
            streams.push(stream);
        }
    })
    .await;
    let stream = open_stream(&caller.calling(address, once())).await;

    let earliest = loss.strike(&caller, &callee);
    let given = cut_reason(stream).await;
    assert!(given.contains(reason), "{given}");
    assert!(SystemTime::now() >= earliest);
}

#[tokio::test]
async fn streams_end_at_both_ends_when_the_peers_certificate_expires() {
    tokio::join!(
        server_cuts(Loss::PeerExpires),
        client_cuts(Loss::PeerExpires, "peer's certificate expired")
    );
}

#[tokio::test]
async fn streams_end_at_both_ends_when_the_presented_certificate_expires() {
    tokio::join!(server_cuts(Loss::OwnExpires), client_cuts(Loss::OwnExpires, "we presented expired"));
}

#[tokio::test]
async fn streams_end_at_both_ends_when_the_peers_bundle_goes() {
    tokio::join!(server_cuts(Loss::BundleGoes), client_cuts(Loss::BundleGoes, "no longer trusted"));
}

#[tokio::test]
async fn streams_end_at_both_ends_when_our_identity_is_withdrawn() {
    tokio::join!(server_cuts(Loss::Withdrawn), client_cuts(Loss::Withdrawn, "retired"));
}

#[tokio::test]
async fn a_pooled_connection_takes_no_request_once_trust_has_gone() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let transport = caller.calling(site.address, once());
    call(&transport, "/").await.unwrap();
    caller.trust(Bundles::default());
    assert!(matches!(call(&transport, "/").await, Err(TransportError::UntrustedPeer { .. })));

    caller.rotate(HOUR);
    call(&transport, "/").await.unwrap();
    caller.withdraw();
    assert!(matches!(call(&transport, "/").await, Err(TransportError::NoIdentity { .. })));

    caller.rotate(HOUR);
    call(&transport, "/").await.unwrap();
    callee.trust(Bundles::default());
    call(&transport, "/").await.unwrap_err();
    assert_eq!(site.seen.requests.get(), 3);
}

#[tokio::test]
async fn a_server_without_an_identity_is_unreachable_until_it_has_one_again() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let transport = caller.calling(site.address, once());
    callee.withdraw();
    assert!(matches!(call(&transport, "/").await, Err(TransportError::PeerWithoutIdentity { .. })));
    callee.rotate(HOUR);
    call(&transport, "/").await.unwrap();
}

#[tokio::test]
async fn rotation_moves_new_requests_and_leaves_open_streams_alone() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let relay = Relay::to(site.address).await;
    let transport = caller.calling(relay.address, once());
    let mut stream = open_stream(&transport).await;
    caller.rotate(HOUR);
    callee.rotate(HOUR);
    call(&transport, "/").await.unwrap();
    assert_eq!(relay.dialled.get(), 2);
    assert!(stream.frame().now_or_never().is_none());
    drop(stream);
    relay.open.reaches(1).await;
}

#[tokio::test]
async fn the_server_says_goaway_before_a_certificate_expires() {
    let (caller, callee) = Workload::pair();
    caller.rotate(SHORT);
    let site = callee.serve(ServerSettings::default()).await;
    let sender = dial_http2(site.address, &caller).await;
    let error = soon(async {
        loop {
            match sender.clone().ready().await {
                Ok(_) => sleep(Duration::from_millis(10)).await,
                Err(error) => break error,
            }
        }
    });
    assert!(error.await.is_go_away());
}

#[tokio::test]
async fn steady_calls_see_no_error_across_rotations_and_expiries() {
    let (caller, callee) = Workload::pair();
    let lifetime = Duration::from_secs(4);
    callee.rotate(lifetime);
    let site = callee.serve(ServerSettings::default()).await;
    let relay = Relay::to(site.address).await;
    let transport = caller.calling(relay.address, once());
    let (end, calls) = (Instant::now() + lifetime * 3 / 2, Counter::default());
    let callers = futures::future::join_all((0..4).map(|_| async {
        while Instant::now() < end {
            call(&transport, "/").await.unwrap();
            calls.add();
            sleep(Duration::from_millis(2)).await;
        }
    }));
    let rotations = async {
        while Instant::now() < end {
            sleep(lifetime / 2).await;
            callee.rotate(lifetime);
        }
    };
    tokio::join!(callers, rotations);
    assert_eq!(site.seen.requests.get(), calls.get());
    assert!(relay.dialled.get() >= 2);
}

#[tokio::test]
async fn a_request_that_has_already_arrived_is_not_served_once_trust_has_gone() {
    let (caller, callee) = Workload::pair();
    let listener =
        Listener::bind("127.0.0.1:0".parse().unwrap(), callee.identity.clone(), ServerSettings::default());
    let served = Counter::default();
    let counter = served.clone();
    let server = listener.await.unwrap().serve(move |_, _| {
        counter.add();
        callee.trust(Bundles::default());
        async { Response::new(Empty::<Bytes>::new()) }
    });
    let sender = dial_http2(server.local_addr(), &caller).await;
    let [_first, second] = [(); 2].map(|()| {
        sender.clone().send_request(Request::get("https://callee/").body(()).unwrap(), true).unwrap().0
    });
    assert!(soon(second).await.is_err());
    assert_eq!(served.get(), 1);
}
