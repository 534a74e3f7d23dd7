use bytes::Bytes;
use weave_a2a::{Body, Error, ErrorKind, HttpClient, InterfacePort, Repeat, async_trait};
use weave_id::SpiffeId;
use weave_transport::{AfterLostTry, Transport, TransportError};

use crate::budget::Share;

/// Carries A2A requests to one SPIFFE ID.
pub(super) struct MutualTls {
    pub(super) transport: Transport,
    pub(super) target: SpiffeId,
}

#[async_trait]
impl HttpClient for MutualTls {
    async fn send(
        &self,
        request: http::Request<Bytes>,
        repeat: Repeat,
    ) -> Result<http::Response<Body>, Error> {
        let repeat = match repeat {
            Repeat::Safe => weave_transport::Repeat::Safe,
            Repeat::Resuming => weave_transport::Repeat::Resuming,
            _ => weave_transport::Repeat::Unsafe,
        };
        let apart = request.extensions().get().map(|InterfacePort(port)| self.transport.on_port(*port));
        let outcome = apart.as_ref().unwrap_or(&self.transport).send(&self.target, request, repeat).await;
        let has_lost_try = match &outcome {
            Ok(response) => response.extensions().get::<AfterLostTry>().is_some(),
            Err(error) => kind(error) == ErrorKind::ConnectionLost,
        };
        if has_lost_try {
            Share::note_lost_try();
        }
        match outcome {
            Ok(response) => Ok(response.map(Body::new)),
            Err(cause) => {
                let error = Error::new(kind(&cause), cause.to_string());
                Err(match cause {
                    TransportError::CircuitOpen { retry_after, .. } => error.with_retry_after(retry_after),
                    _ => error,
                }
                .with_source(cause))
            }
        }
    }
}

pub(super) fn kind(error: &TransportError) -> ErrorKind {
    match error {
        TransportError::ConnectionLost { .. } => ErrorKind::ConnectionLost,
        TransportError::WrongIdentity { .. }
        | TransportError::UntrustedPeer { .. }
        | TransportError::Refused { .. } => ErrorKind::Untrusted,
        _ => ErrorKind::Unreachable,
    }
}
