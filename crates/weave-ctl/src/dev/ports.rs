//! Keeps the ports of one run from other programs, through builds and restarts.
//!
//! Each is held by a socket that is bound and does not listen, so callers are refused while an agent is away.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::{Mutex, PoisonError},
};

use tokio::net::TcpSocket;

use crate::failure::{Failure, Kind};

/// Whether a server may bind beside our socket when both set `SO_REUSEADDR`.
const CAN_SHARE: bool = cfg!(target_os = "linux");

#[derive(Default)]
pub(super) struct Ports(Vec<Held>);

struct Held {
    address: SocketAddr,
    setting: String,
    socket: Mutex<Option<TcpSocket>>,
}

impl Ports {
    /// Port 0 stands for a free one.
    pub(super) fn hold(&mut self, address: SocketAddr, setting: String) -> Result<SocketAddr, Failure> {
        if let Some(Held { setting: earlier, .. }) = self.0.iter().find(|held| held.address == address) {
            return Err(Failure::new(Kind::Config, format!("{earlier} and {setting} are both {address}"))
                .hint("change one of them"));
        }
        let unusable = |error| {
            Failure::new(Kind::Config, format!("cannot listen on {address}"))
                .because(&error)
                .hint(format!("stop the program that has the port, or change {setting}"))
        };
        let socket = bind(address).map_err(unusable)?;
        let address = socket.local_addr().map_err(unusable)?;
        self.0.push(Held { address, setting, socket: Mutex::new(Some(socket)) });
        Ok(address)
    }

    /// Lets no program bind these. One that was released and has been taken since is left to its agent to report.
    pub(super) fn lock(&self, addresses: &[SocketAddr]) {
        self.change(addresses, |address, socket| {
            socket.filter(|socket| socket.set_reuseaddr(false).is_ok()).or_else(|| bind(address).ok())
        });
    }

    /// Lets in a server that names the port. The kernel still gives it to nobody who asks for a free one.
    pub(super) fn share(&self, addresses: &[SocketAddr]) {
        self.change(addresses, |_, socket| {
            socket.filter(|socket| CAN_SHARE && socket.set_reuseaddr(true).is_ok())
        });
    }

    pub(super) fn release(&self, addresses: &[SocketAddr]) {
        self.change(addresses, |_, _| None);
    }

    fn change(
        &self,
        addresses: &[SocketAddr],
        change: impl Fn(SocketAddr, Option<TcpSocket>) -> Option<TcpSocket>,
    ) {
        for held in self.0.iter().filter(|held| addresses.contains(&held.address)) {
            let mut socket = held.socket.lock().unwrap_or_else(PoisonError::into_inner);
            *socket = change(held.address, socket.take());
        }
    }
}

/// Whether a line of a command's output reports `EADDRINUSE`, as the C libraries, Go and Node word it.
pub(super) fn tells_of_conflict(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    ["address already in use", "address in use", "eaddrinuse"].iter().any(|words| line.contains(words))
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    // Connections of an earlier run may linger on the port.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    if CAN_SHARE {
        // Until a port has had a listener, Linux remembers it as shared and would miss the change below.
        TcpListener::bind(socket.local_addr()?)?;
    }
    socket.set_reuseaddr(false)?;
    Ok(socket)
}
