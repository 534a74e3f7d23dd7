use std::{io, sync::Arc};

use bytes::Bytes;
use http::Request;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use weave_transport::{Repeat, ServerSettings, TransportError};

use crate::{fixture::*, foreign::*};

async fn closes(mut stream: impl AsyncRead + Unpin) {
    let _ = soon(stream.read_to_end(&mut Vec::new())).await;
}

#[tokio::test]
async fn large_bodies_and_trailers_pass() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default()).await;
    let data: Bytes = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
    let request = Request::post("/echo").header("connection", "close").body(data.clone()).unwrap();
    let transport = caller.calling(site.address, once());
    let response = soon(transport.send(&id(CALLEE), request, Repeat::Unsafe)).await.unwrap();
    let body = soon(response.into_body().collect()).await.unwrap();
    assert_eq!(body.trailers().unwrap()["grpc-status"], "0");
    assert!(body.to_bytes() == data);
}

#[tokio::test]
async fn stalled_handshakes_are_evicted_and_keep_nobody_out() {
    let (caller, callee) = Workload::pair();
    let site =
        callee.serve(ServerSettings::default().max_pending_handshakes(4).handshake_timeout(HOUR)).await;
    let mut stalled = Vec::new();
    for _ in 0..20 {
        stalled.push(TcpStream::connect(site.address).await.unwrap());
    }
    call(&caller.calling(site.address, once()), "/").await.unwrap();
    for socket in stalled.drain(..16) {
        closes(socket).await;
    }
}

#[tokio::test]
async fn a_stalled_handshake_times_out_and_the_log_says_why() {
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl io::Write for Log {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            io::Write::write(&mut *self.0.lock(), line)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let log = Arc::new(Mutex::new(Vec::new()));
    let sink = log.clone();
    // Global, because a scoped subscriber races with other tests over which events are enabled.
    tracing_subscriber::fmt().with_writer(move || Log(sink.clone())).init();

    let site = Workload::pair().1.serve(ServerSettings::default().handshake_timeout(BRIEF)).await;
    let socket = TcpStream::connect(site.address).await.unwrap();
    let remote = socket.local_addr().unwrap().to_string();
    closes(socket).await;
    let log = String::from_utf8(log.lock().clone()).unwrap();
    assert!(log.lines().any(|line| line.contains(&remote) && line.contains("took too long")), "{log}");
}

#[tokio::test]
async fn slow_and_oversized_headers_are_refused() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default().header_read_timeout(BRIEF)).await;
    let mut slow = dial(site.address, &config_of(&caller)).await.unwrap();
    slow.write_all(b"GET / HT").await.unwrap();
    closes(slow).await;

    let site = callee.serve(ServerSettings::default().max_header_bytes(1024)).await;
    let padding = "x".repeat(1500);
    let mut stream = dial(site.address, &config_of(&caller)).await.unwrap();
    assert!(ask(&mut stream, &format!("padding: {padding}\r\n")).await.unwrap().starts_with("HTTP/1.1 431"));
    let request = Request::get("/").header("padding", padding).body(Bytes::new()).unwrap();
    let response = caller.calling(site.address, once()).send(&id(CALLEE), request, Repeat::Safe).await;
    assert_eq!(response.unwrap().status(), 431);
}

#[tokio::test]
async fn an_idle_connection_is_closed_and_a_quiet_stream_is_not() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default().idle_timeout(BRIEF).header_read_timeout(BRIEF)).await;
    let _stream = open_stream(&caller.calling(site.address, once())).await;
    let mut config = config_of(&caller);
    config.alpn_protocols = vec![b"h2".into()];
    closes(dial(site.address, &config).await.unwrap()).await;
    assert_eq!(site.seen.open.get(), 1);
}

#[tokio::test]
async fn connections_past_the_limit_are_turned_away_and_the_rest_carry_on() {
    let (caller, callee) = Workload::pair();
    let site = callee.serve(ServerSettings::default().max_connections(1)).await;
    let first = caller.calling(site.address, once());
    call(&first, "/").await.unwrap();
    let error = call(&caller.calling(site.address, once()), "/").await.unwrap_err();
    assert!(matches!(error, TransportError::Unreachable { .. }), "{error}");
    call(&first, "/").await.unwrap();
}

#[tokio::test]
async fn one_peer_cannot_take_the_last_connections() {
    let ca = ca("example.org");
    let (greedy, other) =
        (Workload::new(&ca, CALLER), Workload::new(&ca, "spiffe://example.org/agent/other"));
    let site = Workload::new(&ca, CALLEE).serve(ServerSettings::default().max_connections(10)).await;
    let transports: Vec<_> = (0..10).map(|_| greedy.calling(site.address, once())).collect();
    for (held, transport) in transports.iter().enumerate() {
        assert_eq!(call(transport, "/").await.is_ok(), held < 9);
    }
    call(&other.calling(site.address, once()), "/").await.unwrap();
}

#[tokio::test]
async fn shutdown_closes_the_socket_and_lets_open_requests_finish() {
    let (caller, callee) = Workload::pair();
    let Site { address, server, seen } = callee.serve(ServerSettings::default()).await;
    let transport = caller.calling(address, once());
    let stop = async {
        seen.open.reaches(1).await;
        assert!(server.is_running());
        server.stop_accepting();
        assert!(!server.is_running() && std::net::TcpStream::connect(address).is_err());
        tokio::join!(soon(server.shutdown(HOUR)), async { seen.gate.add_permits(1) });
    };
    assert_eq!(tokio::join!(call(&transport, "/wait"), stop).0.unwrap(), CALLER);
}

#[tokio::test]
async fn streams_are_cut_when_the_grace_ends_or_the_server_is_dropped() {
    let (caller, callee) = Workload::pair();
    for grace in [Some(BRIEF), None] {
        let Site { address, server, seen } = callee.serve(ServerSettings::default()).await;
        let stream = open_stream(&caller.calling(address, once())).await;
        match grace {
            Some(grace) => soon(server.shutdown(grace)).await,
            None => drop(server),
        }
        cut_reason(stream).await;
        seen.open.reaches(0).await;
    }
}
