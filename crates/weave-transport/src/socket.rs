use std::{io, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

/// The range, in whole seconds, that every kernel accepts.
const KEEP_ALIVE_SECONDS: (u64, u64) = (1, 3600);

/// Sends small writes at once, and has the kernel find dead HTTP/1.1 peers, which have no ping.
pub(crate) fn tune(socket: &TcpStream, keep_alive_interval: Duration) -> io::Result<()> {
    let (least, most) = KEEP_ALIVE_SECONDS;
    let interval = Duration::from_secs(keep_alive_interval.as_secs().clamp(least, most));
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))
}
