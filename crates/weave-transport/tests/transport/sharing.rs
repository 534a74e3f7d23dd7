//! Listeners with no socket of their own: behind a shared port, or in this process.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use weave_transport::{
    Directory, Listener, Server, ServerSettings, SharedPort, Switchboard, Transport, TransportError,
};

use crate::{
    fixture::{CALLEE, CALLER, HOUR, Workload, ca, call, id, once, soon},
    foreign::{ask, config_of},
};

const FIRST: &str = "spiffe://example.org/agent/first";

fn saying(listener: Listener, text: &'static str) -> Server {
    listener.serve(move |_, _| async move { Response::new(Full::new(Bytes::from(text))) })
}

struct Shared {
    caller: Workload,
    address: SocketAddr,
    first: Server,
    callee: Server,
}

async fn shared(settings: ServerSettings) -> Shared {
    let ca = ca("example.org");
    let mut port = SharedPort::bind("127.0.0.1:0".parse().unwrap(), settings).await.unwrap();
    let mut seat =
        |name, host| port.listener(Workload::new(&ca, name).identity, host, ServerSettings::default());
    let first = saying(seat(FIRST, Some("localhost")), "first");
    let callee = saying(seat(CALLEE, Some("Callee.Test.")), "callee");
    port.open();
    Shared { caller: Workload::new(&ca, CALLER), address: first.local_addr(), first, callee }
}

impl Shared {
    fn transport(&self, target: &str, host: &str) -> Transport {
        let address = format!("{host}:{}", self.address.port()).parse().unwrap();
        let directory = Directory::default().with_peer(id(target), address);
        Transport::new(self.caller.identity.clone(), Arc::new(directory), once())
    }
}

#[tokio::test]
async fn a_transport_gets_the_identity_that_it_expects_whatever_host_it_dials() {
    let port = shared(ServerSettings::default()).await;
    for host in ["127.0.0.1", "localhost"] {
        assert_eq!(call(&port.transport(CALLEE, host), "/").await.unwrap(), "callee");
    }

    let absent = "spiffe://example.org/agent/absent";
    let error = port.transport(absent, "127.0.0.1").connect(&id(absent)).await.unwrap_err();
    assert!(matches!(&error, TransportError::WrongIdentity { found, .. } if *found == id(FIRST)), "{error}");
}

#[tokio::test]
async fn another_client_gets_the_host_that_it_names_or_else_the_first() {
    let port = shared(ServerSettings::default()).await;
    let connector = TlsConnector::from(Arc::new(config_of(&port.caller)));
    for (name, answer) in [("callee.test", "callee"), ("other.test", "first"), ("127.0.0.1", "first")] {
        let socket = TcpStream::connect(port.address).await.unwrap();
        let mut stream = soon(connector.connect(name.try_into().unwrap(), socket)).await.unwrap();
        assert!(ask(&mut stream, "").await.unwrap().ends_with(answer), "{name}");
    }
}

#[tokio::test]
async fn a_shared_port_stays_open_until_its_last_listener_stops() {
    let port = shared(ServerSettings::default()).await;
    port.callee.stop_accepting();
    let error = call(&port.transport(CALLEE, "127.0.0.1"), "/").await.unwrap_err();
    assert!(matches!(error, TransportError::Unreachable { .. }), "{error}");
    port.transport(FIRST, "127.0.0.1").connect(&id(FIRST)).await.unwrap();

    let mut waiting = TcpStream::connect(port.address).await.unwrap();
    port.first.stop_accepting();
    assert_eq!(soon(waiting.read(&mut [0])).await.unwrap_or(0), 0);
    assert!(TcpStream::connect(port.address).await.is_err());
}

#[tokio::test]
async fn silent_callers_and_plain_http_do_not_keep_others_from_a_shared_port() {
    let settings = ServerSettings::default().max_pending_handshakes(1).handshake_timeout(HOUR);
    let port = shared(settings).await;
    let mut plain = TcpStream::connect(port.address).await.unwrap();
    plain.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    let mut answer = Vec::new();
    soon(plain.read_to_end(&mut answer)).await.ok();
    assert!(!answer.starts_with(b"HTTP"));

    let mut silent = TcpStream::connect(port.address).await.unwrap();
    assert_eq!(call(&port.transport(CALLEE, "127.0.0.1"), "/").await.unwrap(), "callee");
    assert_eq!(soon(silent.read(&mut [0])).await.unwrap_or(0), 0);
}

#[tokio::test]
async fn a_call_in_this_process_waits_for_its_listener_and_never_falls_back_to_a_socket() {
    let (caller, callee) = Workload::pair();
    let remote = callee.serve(ServerSettings::default()).await;
    let mut switchboard = Switchboard::default();
    let listener = switchboard.listener(callee.identity.clone(), ServerSettings::default());
    let transport = caller.calling(remote.address, once()).with_switchboard(switchboard);

    let serve_late = async {
        tokio::task::yield_now().await;
        saying(listener, "local")
    };
    let (answer, server) = tokio::join!(call(&transport, "/"), serve_late);
    assert_eq!(answer.unwrap(), "local");

    server.shutdown(HOUR).await;
    let error = call(&transport, "/").await.unwrap_err().to_string();
    assert_eq!(error, format!("cannot reach {CALLEE} at this-process: it has stopped"));
    assert_eq!(remote.seen.requests.get(), 0);
}
