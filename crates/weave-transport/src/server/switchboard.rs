//! Connections inside one process.
//!
//! Only the socket is left out. The handshake and all that follows it are the same code as for a remote
//! peer, so no check can be missing here.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    io,
    net::Ipv4Addr,
    sync::Arc,
};

use tokio::sync::mpsc;
use weave_id::SpiffeId;
use weave_identity::Identity;

use super::{
    Listener, ServerSettings,
    acceptor::{Caller, Source},
};
use crate::socket::Stream;

/// What a pipe holds in each direction before its writer waits.
const PIPE_BYTES: usize = 64 * 1024;

/// The listeners in this process that a [`Transport`](crate::Transport) reaches with no socket.
///
/// Calls still go over mutual TLS, through a pipe in memory. A clone has the listeners made so far.
#[derive(Debug, Clone, Default)]
pub struct Switchboard {
    lines: Arc<HashMap<SpiffeId, Line>>,
}

/// The way to one listener.
#[derive(Debug, Clone)]
pub(crate) struct Line(mpsc::Sender<Caller>);

impl Switchboard {
    /// A listener for calls to `identity`, in place of any earlier one. They wait until it serves.
    pub fn listener(&mut self, identity: Identity, settings: ServerSettings) -> Listener {
        let (queue, source) = Source::queue(None);
        Arc::make_mut(&mut self.lines).insert(identity.id().clone(), Line(queue));
        Listener { source, local_addr: (Ipv4Addr::UNSPECIFIED, 0).into(), identity, settings, watcher: None }
    }

    pub(crate) fn line(&self, id: &SpiffeId) -> Option<Line> {
        self.lines.get(id).cloned()
    }
}

impl Line {
    pub(crate) async fn connect(&self) -> io::Result<Stream> {
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        self.0.send(Caller::Local(far)).await.map_err(|_| io::Error::other("it has stopped"))?;
        Ok(Box::new(near))
    }
}

impl PartialEq for Line {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

impl Eq for Line {}

/// A line is hashed only beside its ID, which spreads the keys already.
impl Hash for Line {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
