use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use tokio::net::TcpSocket;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Fault,
    relay::{self, Conditions},
};

pub(super) const FREE_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const BACKLOG: u32 = 1024;

/// The way from one caller to one agent, through a relay on loopback. Clones share one state.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    conditions: relay::Shared,
    relay: SocketAddr,
    /// Bound and never listening: it refuses connections, and nothing else can take its port.
    closed: TcpSocket,
    _relaying: AbortOnDropHandle<()>,
}

impl Link {
    /// Brings on `fault`, in place of any other.
    pub fn inject(&self, fault: Fault) {
        self.0.conditions.send_modify(|now| {
            now.fault = Some(fault);
            if fault.diverts() {
                now.cut();
            }
        });
    }

    /// Ends the fault.
    pub fn heal(&self) {
        self.0.conditions.send_modify(|now| now.fault = None);
    }

    /// Cuts the connections that are open now, with all their streams. New ones can be made.
    pub fn cut(&self) {
        self.0.conditions.send_modify(Conditions::cut);
    }

    /// How many connections the link has carried to the callee, open or not.
    pub fn connections(&self) -> usize {
        self.0.conditions.borrow().connections
    }

    pub(super) fn open(callee: Option<SocketAddr>) -> io::Result<Self> {
        let listener = bound()?.listen(BACKLOG)?;
        let conditions = relay::Shared::default();
        conditions.send_modify(|now| now.callee = callee);
        Ok(Self(Arc::new(Shared {
            relay: listener.local_addr()?,
            closed: bound()?,
            _relaying: AbortOnDropHandle::new(tokio::spawn(relay::run(listener, conditions.clone()))),
            conditions,
        })))
    }

    pub(super) fn lead_to(&self, callee: Option<SocketAddr>) {
        self.0.conditions.send_modify(|now| {
            now.callee = callee;
            now.cut();
        });
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        self.0.conditions.borrow().fault
    }

    /// Where the caller is to dial.
    pub(super) fn address(&self) -> io::Result<SocketAddr> {
        let now = self.0.conditions.borrow();
        if now.callee.is_none() || now.fault == Some(Fault::Refuse) {
            return self.0.closed.local_addr();
        }
        Ok(self.0.relay)
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("fault", &self.fault()).finish_non_exhaustive()
    }
}

fn bound() -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(FREE_PORT)?;
    Ok(socket)
}
