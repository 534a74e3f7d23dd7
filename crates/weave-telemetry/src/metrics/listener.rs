//! The port for metrics and probes.

use std::{
    collections::{VecDeque, btree_map::Entry},
    convert::Infallible,
    fmt,
    future::poll_fn,
    io,
    net::SocketAddr,
    sync::{Arc, Weak},
    task::Poll,
    time::Duration,
};

use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    task::yield_now,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Monitored, pages::Pages};

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// For the one request that a connection may make, up to the last byte of its answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(100);

/// Serves `/metrics`, `/health/live` and `/health/ready` in plain HTTP, for one agent or several.
///
/// Clones share the port. It closes when the last clone and the last [`Registration`] are dropped.
#[derive(Clone)]
pub struct MetricsListener(Arc<Port>);

struct Port {
    address: SocketAddr,
    pages: Arc<Pages>,
    /// Owned here, so that the port is free as soon as this is dropped and not when the loop next wakes.
    _socket: Arc<TcpListener>,
    _accept_loop: AbortOnDropHandle<()>,
}

/// An agent's place on a [`MetricsListener`], until it is dropped.
#[derive(Debug)]
#[must_use = "dropping a registration ends it"]
pub struct Registration {
    listener: MetricsListener,
    agent_name: String,
}

impl MetricsListener {
    /// Listens at `address`. Until an agent is registered it is live and not ready.
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = Arc::new(TcpListener::bind(address).await?);
        let address = socket.local_addr()?;
        let pages = Arc::new(Pages::new(address.ip().is_loopback()));
        let accept_loop =
            AbortOnDropHandle::new(tokio::spawn(accept(Arc::downgrade(&socket), pages.clone())));
        Ok(Self(Arc::new(Port { address, pages, _socket: socket, _accept_loop: accept_loop })))
    }

    /// The bound address, with the port that was chosen if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }

    /// Serves `agent` too, unless one of that name is served already.
    pub fn register(&self, agent_name: &str, agent: Arc<dyn Monitored>) -> Option<Registration> {
        match self.0.pages.agents.lock().entry(agent_name.to_owned()) {
            Entry::Vacant(place) => place.insert(agent),
            Entry::Occupied(_) => return None,
        };
        Some(Registration { listener: self.clone(), agent_name: agent_name.to_owned() })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Named, so that the agent is dropped after the lock is released.
        let _agent = self.listener.0.pages.agents.lock().remove(&self.agent_name);
    }
}

impl fmt::Debug for MetricsListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MetricsListener").field("address", &self.0.address).finish_non_exhaustive()
    }
}

async fn accept(socket: Weak<TcpListener>, pages: Arc<Pages>) {
    let mut connections = VecDeque::<AbortOnDropHandle<()>>::new();
    loop {
        let next = poll_fn(|cx| socket.upgrade().map_or(Poll::Pending, |socket| socket.poll_accept(cx)));
        let Ok((stream, _)) = next.await else {
            // Most likely descriptors have run out.
            sleep(ACCEPT_ERROR_PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest makes way. Were the newest refused, idle connections could fail a probe and get us restarted.
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front();
        }
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(serve(stream, pages.clone()))));
        // Lets it be answered, so that a burst does not evict itself.
        yield_now().await;
    }
}

async fn serve(stream: TcpStream, pages: Arc<Pages>) {
    let service = service_fn(move |request: Request<Incoming>| {
        let pages = pages.clone();
        async move { Ok::<_, Infallible>(pages.answer(request.map(drop)).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    // Not logged, as anyone who can reach the port could then fill the log.
    timeout(CONNECTION_TIMEOUT, connection).await.ok();
}
