//! Two workloads, and a server whose behaviour the request's path chooses.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use weave_dev::{DevCa, ManualProvider};
use weave_id::SpiffeId;
use weave_identity::{Bundles, Credentials, Identity, VerifiedPeer};
use weave_transport::{
    ClientSettings, Directory, Listener, Repeat, ResponseBody, Server, ServerSettings, Transport,
    TransportError,
};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const BRIEF: Duration = Duration::from_millis(200);
pub(crate) const CALLER: &str = "spiffe://example.org/agent/caller";
pub(crate) const CALLEE: &str = "spiffe://example.org/agent/callee";

pub(crate) fn id(text: &str) -> SpiffeId {
    text.parse().unwrap()
}

pub(crate) fn ca(domain: &str) -> DevCa {
    DevCa::new(domain.parse().unwrap()).unwrap()
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(20), future).await.expect("it did not happen in time")
}

#[derive(Clone, Default)]
pub(crate) struct Counter(Arc<AtomicUsize>);

pub(crate) struct Counted(Counter);

impl Counter {
    pub(crate) fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    /// Returns the count from before.
    pub(crate) fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    pub(crate) fn hold(&self) -> Counted {
        self.add();
        Counted(self.clone())
    }

    pub(crate) async fn reaches(&self, count: usize) {
        soon(async {
            while self.get() != count {
                sleep(Duration::from_millis(5)).await;
            }
        })
        .await;
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}

#[derive(Clone)]
pub(crate) struct Workload {
    pub(crate) identity: Identity,
    pub(crate) provider: ManualProvider,
    ca: DevCa,
}

impl Workload {
    pub(crate) fn new(ca: &DevCa, name: &str) -> Self {
        let (identity, provider) = ca.identity(&id(name)).unwrap();
        Self { identity, provider, ca: ca.clone() }
    }

    /// A caller and a callee that trust each other.
    pub(crate) fn pair() -> (Self, Self) {
        let ca = ca("example.org");
        (Self::new(&ca, CALLER), Self::new(&ca, CALLEE))
    }

    pub(crate) fn rotate(&self, lifetime: Duration) {
        self.provider.set(self.ca.credentials(self.identity.id(), lifetime).unwrap());
    }

    pub(crate) fn withdraw(&self) {
        self.provider.set(Credentials::withdrawn("retired", self.ca.bundles()));
    }

    pub(crate) fn trust(&self, bundles: Bundles) {
        self.provider.set(Credentials::new(self.identity.svid().unwrap(), bundles));
    }

    /// A transport that looks for `CALLEE` at `address`.
    pub(crate) fn calling(&self, address: SocketAddr, settings: ClientSettings) -> Transport {
        let directory = Directory::default().with_peer(id(CALLEE), address.try_into().unwrap());
        Transport::new(self.identity.clone(), Arc::new(directory), settings)
    }

    pub(crate) async fn serve(&self, settings: ServerSettings) -> Site {
        let loopback = "127.0.0.1:0".parse().unwrap();
        let listener = Listener::bind(loopback, self.identity.clone(), settings).await.unwrap();
        let seen =
            Seen { requests: Counter::default(), open: Counter::default(), gate: Semaphore::new(0).into() };
        let state = seen.clone();
        let server = listener.serve(move |peer, request| answer(state.clone(), peer, request));
        Site { address: server.local_addr(), server, seen }
    }
}

pub(crate) struct Site {
    pub(crate) address: SocketAddr,
    pub(crate) server: Server,
    pub(crate) seen: Seen,
}

#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) requests: Counter,
    /// Handlers and endless bodies that are still alive.
    pub(crate) open: Counter,
    /// Each permit lets one request to `/wait` finish.
    pub(crate) gate: Arc<Semaphore>,
}

async fn answer(
    seen: Seen,
    peer: VerifiedPeer,
    request: Request<Incoming>,
) -> Response<UnsyncBoxBody<Bytes, Infallible>> {
    seen.requests.add();
    let open = seen.open.hold();
    let name = Full::from(peer.id().to_string()).boxed_unsync();
    match request.uri().path() {
        "/" => Response::new(name),
        "/wait" => {
            seen.gate.acquire().await.unwrap().forget();
            Response::new(name)
        }
        "/endless" => {
            let frames = stream::iter([Ok(Frame::data("open".into()))]).chain(stream::pending());
            let frames = frames.inspect(move |_| {
                let _open = &open;
            });
            Response::new(StreamBody::new(frames).boxed_unsync())
        }
        "/echo" => {
            let data = request.into_body().collect().await.unwrap().to_bytes();
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            let frames = stream::iter([Ok(Frame::data(data)), Ok(Frame::trailers(trailers))]);
            Response::new(StreamBody::new(frames).boxed_unsync())
        }
        status => Response::builder().status(&status[1..]).body(name).unwrap(),
    }
}

/// One attempt, so that no retry can hide a failure.
pub(crate) fn once() -> ClientSettings {
    ClientSettings::default().max_attempts(1).connect_timeout(Duration::from_secs(15))
}

pub(crate) fn quick_retries() -> ClientSettings {
    once().max_attempts(3).backoff(Duration::from_millis(1), Duration::from_millis(2))
}

pub(crate) async fn send(
    transport: &Transport,
    path: &str,
    repeat: Repeat,
) -> Result<Response<ResponseBody>, TransportError> {
    soon(transport.send(&id(CALLEE), Request::post(path).body(Bytes::from("work")).unwrap(), repeat)).await
}

pub(crate) async fn call(transport: &Transport, path: &str) -> Result<Bytes, TransportError> {
    let body = send(transport, path, Repeat::Unsafe).await?.into_body();
    Ok(soon(body.collect()).await?.to_bytes())
}

pub(crate) async fn open_stream(transport: &Transport) -> ResponseBody {
    let mut body = send(transport, "/endless", Repeat::Unsafe).await.unwrap().into_body();
    assert_eq!(soon(body.frame()).await.unwrap().unwrap().into_data().unwrap(), "open");
    body
}

pub(crate) async fn cut_reason(stream: ResponseBody) -> String {
    let error = soon(stream.collect()).await.unwrap_err();
    assert!(matches!(error, TransportError::ConnectionLost { .. }), "{error}");
    error.to_string()
}

/// A TCP relay that counts the connections through it.
pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    pub(crate) dialled: Counter,
    pub(crate) open: Counter,
}

impl Relay {
    pub(crate) async fn to(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (dialled, open) = (Counter::default(), Counter::default());
        let relay =
            Self { address: listener.local_addr().unwrap(), dialled: dialled.clone(), open: open.clone() };
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                dialled.add();
                let open = open.hold();
                tokio::spawn(async move {
                    let _open = open;
                    let mut far = TcpStream::connect(upstream).await?;
                    near.set_nodelay(true)?;
                    far.set_nodelay(true)?;
                    copy_bidirectional(&mut near, &mut far).await
                });
            }
        });
        relay
    }
}
