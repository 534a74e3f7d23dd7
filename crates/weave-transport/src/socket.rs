use std::{io, net::SocketAddr, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
};

/// How many callers may wait to be accepted.
pub(crate) const BACKLOG: u32 = 1024;
/// The range, in whole seconds, that every kernel accepts.
const KEEP_ALIVE_SECONDS: (u64, u64) = (1, 3600);

/// What TLS runs over: a socket, or a pipe in memory.
pub(crate) type Stream = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Duplex for T {}

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    // On Windows this option would let another process take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Sends small writes at once, and has the kernel find dead HTTP/1.1 peers, which have no ping.
pub(crate) fn tuned(socket: TcpStream, keep_alive_interval: Duration) -> io::Result<Stream> {
    let (least, most) = KEEP_ALIVE_SECONDS;
    let interval = Duration::from_secs(keep_alive_interval.as_secs().clamp(least, most));
    socket.set_nodelay(true)?;
    SockRef::from(&socket)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))?;
    Ok(Box::new(socket))
}
