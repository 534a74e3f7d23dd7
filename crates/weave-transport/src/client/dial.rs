//! Makes one connection to one expected identity.
//!
//! HTTP/2 is spoken through `h2` itself, which tells the peer's stream limit and which requests the
//! peer never processed, and needs no task for each request.

use std::{io, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use h2::{Ping, PingPong};
use hyper_util::rt::TokioIo;
use rustls::{AlertDescription, pki_types::ServerName};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use weave_identity::{Identity, VerifyError};

use super::{
    ClientSettings, TransportError,
    alert::{AlertWatch, Refusal, alert_in},
    connection::{Connection, Sender},
    error::Endpoint,
};
use crate::{
    Handshake, HandshakeWatcher,
    socket::{self, Stream},
    tls::{self, PeerVerifier, Rejection},
    trust::Trust,
};

const STREAM_WINDOW: u32 = 256 * 1024;
/// `h2` allows unread small frames a share of the connection's window, and closes the connection past it.
const MIN_WINDOW_SHARES: usize = 64;
const MAX_WINDOW: u32 = (1 << 31) - 1;
const MAX_HEADER_BYTES: u32 = 64 * 1024;

/// Owns the socket and moves its bytes. Ends with the reason if we gave up on the peer.
pub(super) type Driver = BoxFuture<'static, Option<&'static str>>;

pub(super) async fn dial(
    identity: &Identity,
    endpoint: &Endpoint,
    settings: &ClientSettings,
    watcher: Option<&Arc<dyn HandshakeWatcher>>,
) -> Result<(Connection, Driver), TransportError> {
    let establish = async {
        let shaken = handshake(identity, endpoint, settings).await;
        if let Some(watcher) = watcher {
            report(&**watcher, endpoint, shaken.as_ref().map(|(_, trust)| trust));
        }
        let (stream, trust) = shaken?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
        let refusal = Refusal::default();
        let stream = AlertWatch::new(stream, refusal.clone());
        let started = if is_http2 { start_http2(stream, settings).await } else { start_http1(stream).await };
        let (sender, driver) = started.map_err(|error| match refusal.get() {
            Some(alert) => endpoint.refused(*alert),
            None => endpoint.unreachable(error),
        })?;
        Ok((Connection::new(endpoint.clone(), trust, sender, refusal), driver))
    };
    let limit = settings.connect_timeout;
    timeout(limit, establish).await.map_err(|_| endpoint.unreachable(format!("no answer in {limit:?}")))?
}

fn report(watcher: &dyn HandshakeWatcher, endpoint: &Endpoint, shaken: Result<&Trust, &TransportError>) {
    let outcome = match shaken {
        Ok(trust) => Ok(trust.peer()),
        Err(TransportError::WrongIdentity { found, .. }) => Err(format!("it is {found}")),
        Err(TransportError::UntrustedPeer { reason, .. }) => Err(reason.to_string()),
        Err(_) => return,
    };
    let (address, outcome) =
        (endpoint.address.to_string(), outcome.as_ref().copied().map_err(String::as_str));
    watcher.ended(&Handshake { address: &address, expected: Some(&endpoint.id), outcome });
}

async fn handshake(
    identity: &Identity,
    endpoint: &Endpoint,
    settings: &ClientSettings,
) -> Result<(TlsStream<Stream>, Trust), TransportError> {
    let Endpoint { id: target, address, line } = endpoint.clone();
    let bundles = identity.bundles();
    let own = identity
        .svid()
        .map_err(|error| TransportError::NoIdentity { target: target.clone(), reason: error.into() })?;
    let verifier = PeerVerifier::expecting(identity.clone(), target.clone());
    let connect = async {
        let config = tls::client_config(&own, verifier.clone()).map_err(io::Error::other)?;
        // The name is sent for the sake of SNI routers. It plays no part in verification.
        let name = ServerName::try_from(address.host().to_owned()).map_err(io::Error::other)?;
        let stream = match &line {
            Some(line) => line.connect().await?,
            None => {
                let socket = TcpStream::connect((address.host(), address.port())).await?;
                socket::tuned(socket, settings.keep_alive_interval)?
            }
        };
        TlsConnector::from(Arc::new(config)).connect(name, stream).await
    };
    let stream = connect.await.map_err(|error| match (verifier.rejection(), alert_in(&error)) {
        (Some(Rejection::Untrusted(reason)), _) => TransportError::UntrustedPeer { target, address, reason },
        (Some(Rejection::WrongIdentity(found)), _) => {
            TransportError::WrongIdentity { expected: target, found, address }
        }
        // We have not shown our certificate yet, so this is the peer's own trouble and may pass.
        (None, Some(AlertDescription::AccessDenied | AlertDescription::InternalError)) => {
            TransportError::PeerWithoutIdentity { target, address }
        }
        (None, Some(alert)) => endpoint.refused(alert),
        (None, None) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            // The chain passed, so what failed is the proof that the peer holds its key.
            Some(rustls::Error::InvalidCertificate(_)) => {
                TransportError::UntrustedPeer { target, address, reason: VerifyError::Signature }
            }
            _ => endpoint.unreachable(error),
        },
    })?;
    let peer = verifier.peer().ok_or_else(|| endpoint.unreachable("the peer was not verified"))?;
    Ok((stream, Trust::new(identity.clone(), bundles, own, peer)))
}

async fn start_http1(stream: AlertWatch) -> io::Result<(Sender, Driver)> {
    let (sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    Ok((Sender::Http1(sender), connection.map(|_| None).boxed()))
}

async fn start_http2(stream: AlertWatch, settings: &ClientSettings) -> io::Result<(Sender, Driver)> {
    let streams = settings.max_streams_per_connection;
    // Room for every stream's window, so that an unread response never stalls its neighbours.
    let shares = streams.max(MIN_WINDOW_SHARES);
    let window = u32::try_from(shares).unwrap_or(u32::MAX).saturating_mul(STREAM_WINDOW).min(MAX_WINDOW);
    let (sender, mut connection) = h2::client::Builder::new()
        .enable_push(false)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(window)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_concurrent_reset_streams(streams)
        .handshake(stream)
        .await
        .map_err(io::Error::other)?;
    let mut pings = connection.ping_pong().ok_or_else(|| io::Error::other("HTTP/2 pings are unavailable"))?;

    // The first pong proves that the peer accepted our certificate and that its limits have arrived.
    let closed = || io::Error::other("the peer closed the connection after the handshake");
    tokio::select! {
        _ = &mut connection => return Err(closed()),
        pong = pings.ping(Ping::opaque()) => pong.map_err(|_| closed())?,
    };
    if sender.current_max_send_streams() == 0 {
        return Err(io::Error::other("the peer allows no streams"));
    }

    let silence = silence(pings, settings.keep_alive_interval, settings.keep_alive_timeout);
    let driver = async move {
        let mut connection = pin!(connection);
        tokio::select! {
            biased;
            _ = &mut connection => None,
            () = silence => Some("the peer stopped answering pings"),
        }
    };
    Ok((Sender::Http2(sender), driver.boxed()))
}

async fn silence(mut pings: PingPong, interval: Duration, patience: Duration) {
    loop {
        sleep(interval).await;
        if !matches!(timeout(patience, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}
