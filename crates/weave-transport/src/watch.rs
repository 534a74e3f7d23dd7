//! Tells someone how handshakes end.

use weave_id::SpiffeId;
use weave_identity::VerifiedPeer;

/// Hears of each handshake that reached a verdict on the peer. One that merely hung up is left out.
pub trait HandshakeWatcher: Send + Sync + 'static {
    /// Called on the connection's task, as often as strangers like, so it must be quick.
    fn ended(&self, handshake: &Handshake<'_>);
}

/// How one handshake ended.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Handshake<'a> {
    /// The other end's address.
    pub address: &'a str,
    /// Whom we dialled. A listener expects nobody.
    pub expected: Option<&'a SpiffeId>,
    /// Who the other end is, or why it was refused. The reason may quote its certificate.
    pub outcome: Result<&'a VerifiedPeer, &'a str>,
}
