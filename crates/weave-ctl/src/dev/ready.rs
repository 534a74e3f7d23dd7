//! Waiting for a command to serve.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::{net::TcpStream, time::sleep};
use weave::{
    id::SpiffeId,
    transport::{ClientSettings, Directory, Transport, TransportError},
};
use weave_dev::DevCa;

use super::plan::Member;
use crate::{
    failure::{Failure, Kind},
    output::note,
};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Longer, since a server may log each handshake that fails.
const HANDSHAKE_INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn listens(address: SocketAddr) {
    while TcpStream::connect(address).await.is_err() {
        sleep(POLL_INTERVAL).await;
    }
}

/// Ends once the agent has completed a handshake with `caller`, or has shown an identity that is not its own.
pub(super) async fn shows_identity(member: &Member, ca: &DevCa, caller: &SpiffeId) -> Result<(), Failure> {
    let address = member.address.try_into().map_err(|error| Failure::of(Kind::Internal, &error))?;
    let directory = Arc::new(Directory::default().with_peer(member.id.clone(), address));
    let mut has_warned = false;
    loop {
        listens(member.address).await;
        // A new one each time: a build may outlast a certificate.
        let (identity, _provider) =
            ca.identity(caller).map_err(|error| Failure::of(Kind::Internal, &error))?;
        match Transport::new(identity, directory.clone(), ClientSettings::default()).connect(&member.id).await
        {
            Ok(_) => return Ok(()),
            Err(error @ (TransportError::WrongIdentity { .. } | TransportError::UntrustedPeer { .. })) => {
                return Err(Failure::of(Kind::Untrusted, &error)
                    .hint(format!("{} must take its identity from $SPIFFE_ENDPOINT_SOCKET", member.name)));
            }
            Err(error) if !has_warned => {
                has_warned = true;
                note(format_args!(
                    "warning: {} listens, but has completed no handshake yet: {error}\n  \
                     hint: an agent that speaks plain HTTP needs a config with a `sidecar` section",
                    member.name
                ));
            }
            Err(_) => {}
        }
        sleep(HANDSHAKE_INTERVAL).await;
    }
}
