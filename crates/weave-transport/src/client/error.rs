use std::{sync::Arc, time::Duration};

use weave_id::SpiffeId;
use weave_identity::{IdentityError, VerifyError};

use crate::{Address, ResolveError, server::Line};

/// Why a call got no response, or no whole one. Each message includes its cause.
///
/// Only [`ConnectionLost`](Self::ConnectionLost) leaves open whether the peer acted on the last attempt.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum TransportError {
    /// The resolver gave no address.
    #[error("no address for {target}: {reason}")]
    #[non_exhaustive]
    Unresolved {
        /// Who was called.
        target: SpiffeId,
        /// What the resolver said.
        reason: ResolveError,
    },
    /// No connection that takes requests could be made.
    #[error("cannot reach {target} at {address}: {reason}")]
    #[non_exhaustive]
    Unreachable {
        /// Who was called.
        target: SpiffeId,
        /// Where.
        address: Address,
        /// What went wrong.
        reason: String,
    },
    /// The peer is listening, but has no SVID to show. Nothing was sent.
    #[error(
        "{target} at {address} has no certificate to present, since its own has expired or was withdrawn; \
         its operator must renew it"
    )]
    #[non_exhaustive]
    PeerWithoutIdentity {
        /// Who was called.
        target: SpiffeId,
        /// Where.
        address: Address,
    },
    /// A trusted workload answered, but not the one that was called.
    #[error("expected {expected} at {address}, but found {found}")]
    #[non_exhaustive]
    WrongIdentity {
        /// Who was called.
        expected: SpiffeId,
        /// Who answered.
        found: SpiffeId,
        /// Where.
        address: Address,
    },
    /// The peer's certificate did not verify.
    #[error("the peer at {address} is not trusted as {target}: {reason}")]
    #[non_exhaustive]
    UntrustedPeer {
        /// Who was called.
        target: SpiffeId,
        /// Where.
        address: Address,
        /// What the verifier said.
        reason: VerifyError,
    },
    /// The peer ended the handshake with an alert, most often because it does not trust us.
    #[error("{target} at {address} refused the handshake (TLS alert {alert})")]
    #[non_exhaustive]
    Refused {
        /// Who was called.
        target: SpiffeId,
        /// Where.
        address: Address,
        /// The name of the alert.
        alert: String,
    },
    /// Our own SVID is withdrawn or has expired.
    #[error("cannot call {target} without an identity: {reason}")]
    #[non_exhaustive]
    NoIdentity {
        /// Who was called.
        target: SpiffeId,
        /// Why there is no SVID.
        reason: Arc<IdentityError>,
    },
    /// Too many calls to the target have failed, so this one was not tried.
    #[error("the circuit to {target} is open after repeated failures; next try in {retry_after:.1?}")]
    #[non_exhaustive]
    CircuitOpen {
        /// Who was called.
        target: SpiffeId,
        /// How long until a call is let through.
        retry_after: Duration,
    },
    /// Every connection stayed busy for the whole wait.
    #[error("no connection to {target} at {address} came free in time (the pool holds {limit})")]
    #[non_exhaustive]
    PoolExhausted {
        /// Who was called.
        target: SpiffeId,
        /// Where.
        address: Address,
        /// The pool's size.
        limit: usize,
    },
    /// The connection or stream ended after the request may have been sent.
    #[error("lost the connection to {target} at {address}: {reason}")]
    #[non_exhaustive]
    ConnectionLost {
        /// Who was called.
        target: SpiffeId,
        /// Where.
        address: Address,
        /// What ended it.
        reason: String,
    },
    /// The transport was closed before the request was sent.
    #[error("cannot call {target}: the transport is closed")]
    #[non_exhaustive]
    Closed {
        /// Who was called.
        target: SpiffeId,
    },
}

impl TransportError {
    /// Whether the same call may succeed later with no change of configuration.
    ///
    /// This does not say that repeating it is safe.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unresolved { reason, .. } => matches!(reason, ResolveError::Unavailable(_)),
            Self::Unreachable { .. }
            | Self::PeerWithoutIdentity { .. }
            | Self::NoIdentity { .. }
            | Self::CircuitOpen { .. }
            | Self::PoolExhausted { .. }
            | Self::ConnectionLost { .. } => true,
            Self::WrongIdentity { .. }
            | Self::UntrustedPeer { .. }
            | Self::Refused { .. }
            | Self::Closed { .. } => false,
        }
    }
}

/// Whom to call and where: the key of the pool.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Endpoint {
    pub(super) id: SpiffeId,
    pub(super) address: Address,
    /// Taken in place of a socket, to a peer in this process.
    pub(super) line: Option<Line>,
}

impl Endpoint {
    pub(super) fn unreachable(&self, reason: impl ToString) -> TransportError {
        let Self { id: target, address, .. } = self.clone();
        TransportError::Unreachable { target, address, reason: reason.to_string() }
    }

    pub(super) fn refused(&self, alert: rustls::AlertDescription) -> TransportError {
        let Self { id: target, address, .. } = self.clone();
        TransportError::Refused { target, address, alert: format!("{alert:?}") }
    }

    pub(super) fn lost(&self, reason: impl ToString) -> TransportError {
        let Self { id: target, address, .. } = self.clone();
        TransportError::ConnectionLost { target, address, reason: reason.to_string() }
    }
}
