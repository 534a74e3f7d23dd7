//! Finds out that ports are free before a build of minutes does.

use std::net::{SocketAddr, TcpListener};

use crate::failure::{Failure, Kind};

/// Keeps ports until it is dropped, so that no two are the same.
#[derive(Default)]
pub(super) struct Ports(Vec<Held>);

struct Held {
    address: SocketAddr,
    setting: String,
    _listener: TcpListener,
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
        let listener = TcpListener::bind(address).map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        self.0.push(Held { address, setting, _listener: listener });
        Ok(address)
    }
}
