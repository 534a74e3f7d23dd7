//! The ports that the agent listens on.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{net::TcpSocket, time::timeout};
use weave_identity::Identity;
use weave_transport::TransportError;

use super::{Diagnosis, DiagnosisStatus};
use crate::{Config, error::listen_hint};

const PORT: &str = "port";

impl Config {
    pub(super) async fn diagnose_ports(
        &self,
        identity: Option<&Identity>,
        patience: Duration,
    ) -> Vec<Diagnosis> {
        let address = self.sections.server.address();
        let bound = try_bind(address);
        let is_taken = bound.is_err();
        let port = match bound {
            Ok(()) if address.port() == 0 => Diagnosis::ok(PORT, "a free one is picked at the start"),
            Ok(()) => Diagnosis::ok(PORT, format!("{address} is free")),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                self.diagnose_holder(address, identity, patience).await.unwrap_or_else(|holder| {
                    Diagnosis::failed(PORT, format!("{address} is in use by {holder}"))
                        .hint(listen_hint(&error))
                })
            }
            Err(error) => Diagnosis::failed(PORT, format!("cannot listen on {address}: {error}"))
                .hint(listen_hint(&error)),
        };
        let is_running = is_taken && port.status == DiagnosisStatus::Ok;
        let others = [self.diagnose_egress(is_running), self.diagnose_metrics(is_running)];
        [port].into_iter().chain(others.into_iter().flatten()).collect()
    }

    /// Fails with who holds the port, unless it is this agent.
    async fn diagnose_holder(
        &self,
        address: SocketAddr,
        identity: Option<&Identity>,
        patience: Duration,
    ) -> Result<Diagnosis, String> {
        let (Some(identity), Ok(local)) = (identity, self.local_resolver()) else {
            return Ok(Diagnosis::skipped(
                PORT,
                format!("{address} is in use; to tell by whom needs an identity"),
            ));
        };
        match timeout(patience, self.transport(identity.clone(), Some(local)).connect(&self.id)).await {
            Ok(Ok(_)) => Ok(Diagnosis::ok(PORT, format!("this agent is listening on {address}"))),
            Ok(Err(TransportError::WrongIdentity { found, .. })) => Err(found.to_string()),
            Ok(Err(TransportError::UntrustedPeer { .. } | TransportError::Refused { .. })) => {
                Err("a TLS server that cannot show that it is this agent".to_owned())
            }
            _ => Err("another process".to_owned()),
        }
    }
}

/// Binds as the agent does but never listens, so an agent that starts meanwhile still gets the port.
pub(super) fn try_bind(address: SocketAddr) -> io::Result<()> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)
}
