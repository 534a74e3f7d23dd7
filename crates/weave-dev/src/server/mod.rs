#[allow(unreachable_pub, clippy::allow_attributes_without_reason, reason = "generated code")]
mod proto {
    include!("../generated/workload.rs");
}
mod authority;
mod service;
mod socket;

use std::{fmt, path::Path, sync::Arc, time::Duration, time::SystemTime};

use futures::TryStreamExt;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use weave_id::SpiffeId;

use crate::{DevCa, DevError};
use proto::spiffe_workload_api_server::SpiffeWorkloadApiServer;
use service::{Registration, Service, State, require_header};
use socket::SocketFile;

const DEFAULT_LIFETIME: Duration = Duration::from_secs(10 * 60);
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A SPIFFE Workload API that hands one identity to whoever can open its Unix socket. Not for production.
///
/// Dropping it stops the server and removes the socket.
pub struct WorkloadServer {
    socket: SocketFile,
    state: watch::Sender<State>,
    _stop: DropGuard,
}

/// The optional settings of a [`WorkloadServer`].
#[derive(Clone)]
#[must_use]
pub struct WorkloadServerBuilder {
    registration: Registration,
    on_connection: Arc<dyn Fn() + Send + Sync>,
}

impl WorkloadServer {
    /// Names the CA and the one ID that the socket stands for.
    pub fn builder(ca: DevCa, id: SpiffeId) -> WorkloadServerBuilder {
        let registration = Registration { ca, federated: Vec::new(), id, lifetime: DEFAULT_LIFETIME };
        WorkloadServerBuilder { registration, on_connection: Arc::new(|| ()) }
    }

    /// The address for clients, as `SPIFFE_ENDPOINT_SOCKET` takes it.
    pub fn endpoint(&self) -> String {
        self.socket.endpoint()
    }

    /// Ends open streams and answers every call with `PermissionDenied`, as when a registration is deleted.
    pub fn withdraw(&self) {
        self.state.send_modify(|state| state.withdrawn = true);
    }

    /// Hands the identity out again.
    pub fn restore(&self) {
        self.state.send_modify(|state| state.withdrawn = false);
    }
}

impl fmt::Debug for WorkloadServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkloadServer").field("endpoint", &self.endpoint()).finish_non_exhaustive()
    }
}

impl fmt::Debug for WorkloadServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkloadServerBuilder")
            .field("registration", &self.registration)
            .finish_non_exhaustive()
    }
}

impl WorkloadServerBuilder {
    /// How long each SVID lives, one second at least. It is replaced at half-life. The default is ten minutes.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.registration.lifetime = lifetime;
        self
    }

    /// Also delivers this CA's bundles, under its own trust domain.
    pub fn federate(mut self, other: &DevCa) -> Self {
        self.registration.federated.push(other.clone());
        self
    }

    /// Calls `hook` whenever a client connects, before that client is answered. It must not block.
    pub fn on_connection(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_connection: Arc::new(hook), ..self }
    }

    /// Starts serving on a socket with mode 0600. A socket that a dead server left there is replaced.
    pub async fn bind(self, socket_path: impl AsRef<Path>) -> Result<WorkloadServer, DevError> {
        let (Self { registration, on_connection }, path) = (self, socket_path.as_ref());
        if registration.id.trust_domain() != registration.ca.trust_domain() {
            return Err(DevError::ForeignId {
                id: registration.id,
                domain: registration.ca.trust_domain().clone(),
            });
        }
        if registration.lifetime < Duration::from_secs(1) {
            return Err(DevError::LifetimeTooShort);
        }
        let state = watch::Sender::new(State { svid: registration.issue()?, withdrawn: false });
        let (socket, connections) = SocketFile::bind(path).await.map_err(DevError::at(path))?;
        tracing::warn!(
            id = %registration.id,
            endpoint = socket.endpoint(),
            "development Workload API, NOT FOR PRODUCTION: any process of this user can take this identity"
        );

        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(rotate(registration.clone(), state.clone())));
        let service = Service { registration, state: state.subscribe(), stop: stop.clone() };
        let serving = tonic::transport::Server::builder()
            .add_service(SpiffeWorkloadApiServer::with_interceptor(service, require_header))
            .serve_with_incoming_shutdown(
                connections.inspect_ok(move |_| on_connection()).map_ok(authority::normalize),
                stop.clone().cancelled_owned(),
            );
        tokio::spawn(async move {
            if let Err(error) = serving.await {
                tracing::error!(%error, "the development Workload API stopped");
            }
        });
        Ok(WorkloadServer { socket, state, _stop: stop.drop_guard() })
    }
}

async fn rotate(registration: Registration, state: watch::Sender<State>) {
    loop {
        // Timers stand still while a laptop sleeps, and certificates do not, so this goes by the wall clock.
        let due = SystemTime::now() + registration.lifetime / 2;
        while let Ok(left) = due.duration_since(SystemTime::now()) {
            tokio::time::sleep(left.min(CLOCK_CHECK_INTERVAL)).await;
        }
        match registration.issue() {
            Ok(svid) => state.send_modify(|state| state.svid = svid),
            Err(error) => tracing::error!(%error, id = %registration.id, "could not rotate the SVID"),
        }
    }
}
