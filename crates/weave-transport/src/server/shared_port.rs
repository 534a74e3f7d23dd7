//! One port in front of several identities.

use std::{fmt, io, net::SocketAddr, sync::Arc};

use rustls::server::ClientHello;
use tokio::{net::TcpStream, sync::mpsc};
use tokio_rustls::{LazyConfigAcceptor, StartHandshake};
use weave_identity::Identity;

use super::{
    Listener, ServerSettings,
    acceptor::{Acceptor, Caller, HeldOpen, Source},
    handshake::Failure,
};
use crate::{
    socket::{self, Stream},
    tls,
};

/// A bound socket that hands each connection to one of several [`Listener`]s.
///
/// A [`Transport`](crate::Transport) gets the identity that it expects. Another client gets the listener whose
/// host it names in SNI, or else the first. The choice grants nothing: that listener runs the whole handshake.
#[must_use = "callers wait until the port is opened"]
pub struct SharedPort {
    port: Arc<HeldOpen>,
    local_addr: SocketAddr,
    settings: ServerSettings,
    seats: Vec<Seat>,
}

struct Seat {
    hint: Vec<u8>,
    host: Option<String>,
    queue: mpsc::Sender<Caller>,
}

impl SharedPort {
    /// Binds `address`. The handshake limits of `settings` hold until a caller has said whom it wants.
    pub async fn bind(address: SocketAddr, settings: ServerSettings) -> io::Result<Self> {
        let socket = socket::listen(address)?;
        let local_addr = socket.local_addr()?;
        let acceptor = Acceptor::new(Source::Socket(socket), settings.max_pending_handshakes);
        Ok(Self { port: Arc::new(HeldOpen(Arc::new(acceptor))), local_addr, settings, seats: Vec::new() })
    }

    /// A listener for callers that expect `identity`, or that name `host`.
    pub fn listener(&mut self, identity: Identity, host: Option<&str>, settings: ServerSettings) -> Listener {
        let (queue, source) = Source::queue(Some(self.port.clone()));
        let host = host.map(|host| host.trim_end_matches('.').to_owned());
        self.seats.push(Seat { hint: tls::hint(identity.id()), host, queue });
        Listener { source, local_addr: self.local_addr, identity, settings, watcher: None }
    }

    /// Routes callers in the background. The socket closes when the last listener stops accepting.
    pub fn open(self) {
        let (acceptor, routes) = (self.port.0.clone(), Arc::new((self.seats, self.settings)));
        tokio::spawn(async move {
            while let Some((caller, mut ticket)) = acceptor.next().await {
                let origin = caller.origin();
                let Caller::Remote(socket, remote) = caller else { continue };
                let routes = routes.clone();
                tokio::spawn(acceptor.closed.child_token().run_until_cancelled_owned(async move {
                    let (seats, settings) = &*routes;
                    let routing = async {
                        let start = greeting(socket, settings).await?;
                        let seat = choose(seats, &start.client_hello());
                        let caller = Caller::Routed(Box::new(start), remote);
                        (seat.and_then(|seat| seat.queue.try_send(caller).ok())).ok_or_else(|| {
                            Failure::because("the listener that it asked for takes no callers")
                        })
                    };
                    if let Err(failure) = ticket.hold(settings.handshake_timeout, routing).await {
                        ticket.turn_away(origin, failure).await;
                    }
                }));
            }
        });
    }
}

async fn greeting(socket: TcpStream, settings: &ServerSettings) -> Result<StartHandshake<Stream>, Failure> {
    let stream = socket::tuned(socket, settings.keep_alive_interval).map_err(|_| Failure::HungUp)?;
    LazyConfigAcceptor::new(Default::default(), stream).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => Failure::because(error),
        _ => Failure::HungUp,
    })
}

fn choose<'a>(seats: &'a [Seat], hello: &ClientHello<'_>) -> Option<&'a Seat> {
    let is_hinted = |seat: &&Seat| hello.alpn().into_iter().flatten().any(|offer| offer == seat.hint);
    let is_named = |seat: &&Seat| {
        seat.host
            .as_deref()
            .zip(hello.server_name())
            .is_some_and(|(host, name)| host.eq_ignore_ascii_case(name))
    };
    seats.iter().find(is_hinted).or_else(|| seats.iter().find(is_named)).or(seats.first())
}

impl fmt::Debug for SharedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedPort").field("local_addr", &self.local_addr).finish_non_exhaustive()
    }
}
