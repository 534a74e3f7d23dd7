use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use h2::Reason;
use http::Response;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::sleep,
};
use weave_transport::{CircuitState, Repeat, ServerSettings, Transport, TransportError};

use crate::{fixture::*, foreign::*};

const RECOVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Mishap {
    RefusedStream,
    GoAwayBeforeTaking,
    GoAwayAfterTaking(Reason),
    HangUp,
}

/// An HTTP/2 server whose first `times` connections meet with `mishap`.
async fn unlucky(callee: &Workload, mishap: Mishap, times: usize) -> (SocketAddr, Counter) {
    listen(server_config(callee, Some("h2")), move |number, stream| async move {
        let mishap = (number < times).then_some(mishap);
        if let Some(Mishap::GoAwayBeforeTaking) = mishap {
            return disown_first_request(stream).await;
        }
        let mut connection = h2::server::Builder::new().handshake::<_, Bytes>(stream).await.unwrap();
        while let Some(Ok((_request, mut reply))) = connection.accept().await {
            match mishap {
                Some(Mishap::RefusedStream) => reply.send_reset(Reason::REFUSED_STREAM),
                Some(Mishap::GoAwayAfterTaking(reason)) => connection.abrupt_shutdown(reason),
                Some(_) => return,
                None => drop(reply.send_response(Response::new(()), true)),
            }
        }
    })
    .await
}

/// Speaks frames by hand, since a library always owns up to the requests that it has read.
async fn disown_first_request(mut stream: ServerStream) {
    const HEADERS: u8 = 1;
    const PING: u8 = 6;
    let empty_settings = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    let go_away_from_zero = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    stream.read_exact(&mut [0; 24]).await.unwrap();
    stream.write_all(&empty_settings).await.unwrap();
    let mut head = [0; 9];
    while stream.read_exact(&mut head).await.is_ok() {
        let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
        stream.read_exact(&mut payload).await.unwrap();
        match head[3] {
            PING => {
                stream.write_all(&[&[0, 0, 8, PING, 1, 0, 0, 0, 0], &payload[..]].concat()).await.unwrap()
            }
            HEADERS => stream.write_all(&go_away_from_zero).await.unwrap(),
            _ => {}
        }
    }
}

#[tokio::test]
async fn an_unprocessed_request_moves_to_a_new_connection_for_free() {
    let (caller, callee) = Workload::pair();
    for mishap in [Mishap::RefusedStream, Mishap::GoAwayBeforeTaking] {
        let (address, dialled) = unlucky(&callee, mishap, 2).await;
        let transport = caller.calling(address, once().breaker(1, HOUR));
        call(&transport, "/").await.unwrap();
        call(&transport, "/").await.unwrap();
        assert_eq!(dialled.get(), 3);
    }
}

#[tokio::test]
async fn free_retries_have_a_bound() {
    let (caller, callee) = Workload::pair();
    let (address, dialled) = unlucky(&callee, Mishap::RefusedStream, usize::MAX).await;
    let outcome = call(&caller.calling(address, once()), "/").await;
    assert!(matches!(outcome, Err(TransportError::Unreachable { .. })));
    assert_eq!(dialled.get(), 9);
}

#[tokio::test]
async fn a_request_that_may_have_run_is_repeated_only_if_safe() {
    let (caller, callee) = Workload::pair();
    let go_aways = [Reason::NO_ERROR, Reason::INTERNAL_ERROR].map(Mishap::GoAwayAfterTaking);
    for mishap in go_aways.into_iter().chain([Mishap::HangUp]) {
        let (address, dialled) = unlucky(&callee, mishap, 3).await;
        let transport = caller.calling(address, quick_retries());
        let outcome = send(&transport, "/", Repeat::Unsafe).await;
        assert!(matches!(outcome, Err(TransportError::ConnectionLost { .. })), "{outcome:?}");
        assert_eq!(dialled.get(), 1);
        send(&transport, "/", Repeat::Safe).await.unwrap();
        assert_eq!(dialled.get(), 4);
    }
}

#[tokio::test]
async fn a_failed_dial_is_retried_even_for_an_unsafe_request() {
    let (caller, callee) = Workload::pair();
    let (address, dialled) = listen(server_config(&callee, Some("h2")), |_, _| async {}).await;
    let error = call(&caller.calling(address, quick_retries()), "/").await.unwrap_err();
    assert!(matches!(error, TransportError::Unreachable { .. }) && error.is_transient(), "{error}");
    assert_eq!(dialled.get(), 3);
}

#[tokio::test]
async fn only_gateway_statuses_are_retried_and_only_if_safe() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let (safe, not_safe) = (Repeat::Safe, Repeat::Unsafe);
    for (status, repeat, tries) in
        [(502, safe, 3), (503, safe, 3), (504, safe, 3), (503, not_safe, 1), (500, safe, 1), (429, safe, 1)]
    {
        let before = site.seen.requests.get();
        let response =
            send(&caller.calling(site.address, quick_retries()), &format!("/{status}"), repeat).await;
        assert_eq!((response.unwrap().status().as_u16(), site.seen.requests.get() - before), (status, tries));
    }
}

async fn is_open(transport: &Transport) -> bool {
    matches!(call(transport, "/").await, Err(TransportError::CircuitOpen { .. }))
}

async fn wait_for_recovery(transport: &Transport) {
    match call(transport, "/").await {
        Err(TransportError::CircuitOpen { retry_after, .. }) => sleep(retry_after).await,
        other => panic!("the circuit is not open: {other:?}"),
    }
}

#[tokio::test]
async fn only_consecutive_failures_open_the_circuit() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let transport = caller.calling(site.address, once().breaker(2, HOUR));
    for path in ["/503", "/403", "/403", "/503", "/", "/503", "/503"] {
        call(&transport, path).await.unwrap();
    }
    assert!(is_open(&transport).await);
    assert_eq!(site.seen.requests.get(), 7);
}

#[tokio::test]
async fn one_probe_at_a_time_decides_and_a_cancelled_one_makes_way() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let transport = caller.calling(site.address, quick_retries().breaker(1, RECOVERY));
    call(&transport, "/503").await.unwrap();
    wait_for_recovery(&transport).await;
    send(&transport, "/503", Repeat::Safe).await.unwrap();
    assert_eq!(site.seen.requests.get(), 2);

    wait_for_recovery(&transport).await;
    tokio::select! {
        biased;
        probe = call(&transport, "/wait") => panic!("{probe:?}"),
        open = is_open(&transport) => assert!(open),
    }
    assert!(!is_open(&transport).await);
    assert_eq!(tokio::join!(is_open(&transport), is_open(&transport)), (false, false));
}

#[tokio::test]
async fn a_circuit_tells_its_state() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let states = |transport: &Transport| -> Vec<_> {
        transport.circuits().into_iter().map(|(_, state)| state).collect()
    };
    let slow = caller.calling(site.address, once().breaker(2, HOUR));
    for state in [CircuitState::Closed, CircuitState::Open] {
        call(&slow, "/503").await.unwrap();
        assert_eq!(states(&slow), [state]);
    }

    let quick = caller.calling(site.address, once().breaker(1, RECOVERY));
    call(&quick, "/503").await.unwrap();
    sleep(RECOVERY).await;
    assert_eq!(states(&quick), [CircuitState::HalfOpen]);
    tokio::select! {
        biased;
        probe = call(&quick, "/wait") => panic!("{probe:?}"),
        during_probe = async { states(&quick) } => assert_eq!(during_probe, [CircuitState::HalfOpen]),
    }
    call(&quick, "/").await.unwrap();
    assert_eq!(states(&quick), []);
}

#[tokio::test]
async fn a_resumed_call_neither_opens_the_circuit_nor_waits_for_it() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let transport = caller.calling(site.address, once().breaker(1, HOUR));
    send(&transport, "/503", Repeat::Resuming).await.unwrap();
    assert!(!is_open(&transport).await);

    call(&transport, "/503").await.unwrap();
    assert!(is_open(&transport).await);
    send(&transport, "/", Repeat::Resuming).await.unwrap();
}
