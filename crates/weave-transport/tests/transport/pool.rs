use std::{future::pending, sync::Arc};

use futures::future::join_all;
use tokio::net::TcpListener;
use weave_transport::{Directory, Repeat, ServerSettings, Transport, TransportError};

use crate::{fixture::*, foreign::*};

#[tokio::test]
async fn concurrent_calls_share_one_dial() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let relay = Relay::to(site.address).await;
    let transport = caller.calling(relay.address, once());
    assert!(join_all((0..50).map(|_| call(&transport, "/"))).await.iter().all(Result::is_ok));
    assert_eq!(relay.dialled.get(), 1);
}

#[tokio::test]
async fn streams_that_fill_a_connection_open_another_whichever_limit_is_lower() {
    let (caller, callee) = Workload::pair();
    for (theirs, ours) in [(2, 100), (100, 2)] {
        let site = callee.serve(ServerSettings::default().max_concurrent_streams(theirs)).await;
        let relay = Relay::to(site.address).await;
        let transport = caller.calling(relay.address, once().max_streams_per_connection(ours));
        let _streams = join_all((0..4).map(|_| open_stream(&transport))).await;
        call(&transport, "/").await.unwrap();
        assert_eq!(relay.dialled.get(), 3);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_streams_fit_the_defaults_and_can_all_be_dropped_at_once() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let relay = Relay::to(site.address).await;
    let transport = caller.calling(relay.address, once());
    let mut streams = Vec::new();
    for _ in 0..50 {
        streams.extend(join_all((0..200).map(|_| open_stream(&transport))).await);
    }
    assert_eq!((site.seen.open.get(), relay.dialled.get()), (10_000, 40));
    streams.truncate(1);
    site.seen.open.reaches(1).await;
    call(&transport, "/").await.unwrap();
    assert_eq!((site.seen.open.get(), relay.open.get()), (1, 40));
}

#[tokio::test]
async fn a_full_pool_waits_for_a_slot_but_not_for_ever() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default().max_concurrent_streams(1)).await;
    let impatient = caller.calling(site.address, once().max_connections(1).pool_timeout(BRIEF));
    let _held = open_stream(&impatient).await;
    assert!(matches!(call(&impatient, "/").await, Err(TransportError::PoolExhausted { limit: 1, .. })));

    let patient = caller.calling(site.address, once().max_connections(1).pool_timeout(HOUR));
    let held = open_stream(&patient).await;
    tokio::join!(biased; call(&patient, "/"), async { drop(held) }).0.unwrap();
}

#[tokio::test]
async fn an_idle_connection_makes_room_for_another_peer() {
    let ca = ca("example.org");
    let (mut directory, mut sites) = (Directory::default(), Vec::new());
    let peers = [CALLEE, "spiffe://example.org/agent/other"];
    for peer in peers {
        let site = Workload::new(&ca, peer).serve(ServerSettings::default()).await;
        directory = directory.with_peer(id(peer), site.address.try_into().unwrap());
        sites.push(site);
    }
    let transport =
        Transport::new(Workload::new(&ca, CALLER).identity, Arc::new(directory), once().max_connections(1));
    for peer in peers.repeat(2) {
        assert_eq!(transport.connect(&id(peer)).await.unwrap().id(), &id(peer));
    }
}

#[tokio::test]
async fn connections_close_when_idle_dropped_or_closed() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let relay = Relay::to(site.address).await;
    let idle = caller.calling(relay.address, once().idle_timeout(BRIEF));
    call(&idle, "/").await.unwrap();
    relay.open.reaches(0).await;

    call(&caller.calling(relay.address, once()), "/").await.unwrap();
    relay.open.reaches(0).await;

    let stream = open_stream(&idle).await;
    idle.close();
    assert!(cut_reason(stream).await.contains("transport was closed"));
    assert!(matches!(call(&idle, "/").await, Err(TransportError::Closed { .. })));
}

#[tokio::test]
async fn a_cancelled_call_frees_its_slot_and_stops_its_handler() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default().max_concurrent_streams(1)).await;
    let transport = caller.calling(site.address, once().max_connections(1));
    tokio::select! {
        outcome = call(&transport, "/wait") => panic!("{outcome:?}"),
        () = site.seen.open.reaches(1) => {}
    }
    site.seen.open.reaches(0).await;
    call(&transport, "/").await.unwrap();
}

#[tokio::test]
async fn a_peer_that_never_shakes_hands_times_out() {
    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let transport = Workload::pair().0.calling(mute.local_addr().unwrap(), once().connect_timeout(BRIEF));
    for outcome in join_all((0..200).map(|_| call(&transport, "/"))).await {
        assert!(outcome.unwrap_err().to_string().contains("no answer in 200ms"));
    }
}

#[tokio::test]
async fn a_peer_that_falls_silent_is_found_by_pings() {
    let (caller, callee) = Workload::pair();
    let (address, _) = listen(server_config(&callee, Some("h2")), |_, stream| async {
        let mut connection = h2::server::handshake(stream).await.unwrap();
        let _request = connection.accept().await;
        pending::<()>().await;
    })
    .await;
    let transport = caller.calling(address, once().keep_alive(BRIEF, BRIEF));
    let error = send(&transport, "/", Repeat::Unsafe).await.unwrap_err();
    assert!(error.to_string().contains("stopped answering pings"), "{error}");
}

#[tokio::test]
async fn a_body_that_is_reset_before_its_end_never_passes_for_a_whole_one() {
    let (caller, callee) = Workload::pair();
    let opened = Counter::default();
    let cue = opened.clone();
    let (address, _) = listen(server_config(&callee, Some("h2")), move |_, stream| {
        let cue = cue.clone();
        async move {
            let mut connection = h2::server::handshake(stream).await.unwrap();
            let (_request, mut reply) = connection.accept().await.unwrap().unwrap();
            let mut body = reply.send_response(http::Response::new(()), false).unwrap();
            body.send_data("open".into(), false).unwrap();
            let reset = async {
                cue.reaches(1).await;
                body.send_reset(h2::Reason::NO_ERROR);
            };
            tokio::join!(connection.accept(), reset);
        }
    })
    .await;
    let stream = open_stream(&caller.calling(address, once())).await;
    opened.add();
    cut_reason(stream).await;
}
