//! HTTP/1.1 and HTTP/2 for browsers and other clients that prove who they are in each request.

use std::{
    error::Error,
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use weave_quota::Quota;

use crate::serving::{Accept, IDLE_TIMEOUT, LocalLimits, LocalServer, serve};

/// A port that anyone may reach. Its handler must lend nothing to a client that has proved nothing.
#[derive(Debug)]
pub struct WebListener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
}

impl WebListener {
    /// Listens on `address`, with TLS or without.
    pub async fn bind(address: SocketAddr, tls: Option<Arc<ServerConfig>>) -> io::Result<Self> {
        let socket = TcpListener::bind(address).await?;
        Ok(Self { address: socket.local_addr()?, socket, tls })
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Starts to answer each request with `handler`, which is also given the client's address.
    ///
    /// With TLS, one network may hold a quarter of the connections. Without it, all come through one proxy.
    pub fn serve<H, F, B>(self, limits: LocalLimits, handler: H) -> LocalServer
    where
        H: Fn(IpAddr, Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response<B>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let (tls, held) = (self.tls.clone().map(TlsAcceptor::from), Quota::default());
        let share = limits.max_connections.div_ceil(if tls.is_some() { 4 } else { 1 });
        LocalServer::start(self, limits, move |(stream, client), drain| {
            let place =
                held.take(network_of(client), 1, |held| (held.by_holder < share).then_some(()).ok_or(()));
            let (tls, handler) = (tls.clone(), handler.clone());
            async move {
                let Ok(_place) = place else { return };
                let stream = match tls {
                    None => Either::Left(stream),
                    Some(tls) => match timeout(IDLE_TIMEOUT, Box::pin(tls.accept(stream))).await {
                        Ok(Ok(stream)) => Either::Right(Box::new(stream)),
                        _ => return,
                    },
                };
                serve(stream, limits, drain, move |request| handler(client, request)).await;
            }
        })
    }
}

impl Accept for WebListener {
    type Connection = (TcpStream, IpAddr);

    async fn accept(&self) -> io::Result<Self::Connection> {
        let (stream, client) = self.socket.accept().await?;
        // It fails on a connection that is closed already, which must not make the listener pause.
        stream.set_nodelay(true).ok();
        Ok((stream, client.ip()))
    }
}

/// What to count a client by. Whoever has one IPv6 address has all that share its first 64 bits.
pub fn network_of(client: IpAddr) -> IpAddr {
    match client.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
