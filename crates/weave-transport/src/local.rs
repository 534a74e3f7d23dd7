//! Plain HTTP/1.1 and HTTP/2 for programs on this machine.

use std::{error::Error, io, net::SocketAddr};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

use crate::serving::{Accept, LocalLimits, LocalServer, serve};

/// A socket that no other machine can reach: on loopback, or made from a Unix socket.
#[derive(Debug)]
pub struct LocalListener(Socket);

#[derive(Debug)]
enum Socket {
    Loopback(TcpListener, SocketAddr),
    Unix(UnixListener),
}

impl LocalListener {
    /// Listens on `address`. Any but a loopback address is an error.
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        if !address.ip().is_loopback() {
            let problem = "whoever reaches it borrows our identity, so it must be a loopback address";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let listener = TcpListener::bind(address).await?;
        let bound = listener.local_addr()?;
        Ok(Self(Socket::Loopback(listener, bound)))
    }

    /// Where it listens, unless it is a Unix socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        match self.0 {
            Socket::Loopback(_, address) => Some(address),
            Socket::Unix(_) => None,
        }
    }

    /// Starts to answer each request with `handler`. A web page can reach loopback too, so the handler must check
    /// `Host` and `Origin`.
    pub fn serve<H, F, B>(self, limits: LocalLimits, handler: H) -> LocalServer
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response<B>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        LocalServer::start(self, limits, move |stream, drain| serve(stream, limits, drain, handler.clone()))
    }
}

impl Accept for LocalListener {
    type Connection = Either<TcpStream, UnixStream>;

    async fn accept(&self) -> io::Result<Self::Connection> {
        match &self.0 {
            Socket::Loopback(listener, _) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Either::Left(stream))
            }
            Socket::Unix(listener) => Ok(Either::Right(listener.accept().await?.0)),
        }
    }
}

/// The socket file's mode decides who may connect.
impl From<UnixListener> for LocalListener {
    fn from(listener: UnixListener) -> Self {
        Self(Socket::Unix(listener))
    }
}
