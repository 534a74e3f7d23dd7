//! A Workload API that says what a test tells it to, including what the development server never would.

#[allow(unreachable_pub, clippy::allow_attributes_without_reason, reason = "generated code")]
pub(crate) mod proto {
    include!("../../../weave-dev/src/generated/workload.rs");
}

use async_trait::async_trait;
use futures::stream::Empty;
use proto::spiffe_workload_api_server::{SpiffeWorkloadApi, SpiffeWorkloadApiServer};
use rustls_pki_types::CertificateDer;
use tempfile::TempDir;
use tokio::{
    net::UnixListener,
    sync::{Mutex, mpsc},
};
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tonic::{Request, Response, Status};
use weave_id::SpiffeId;

use crate::pki::{Authority, uri};

type Message = Result<proto::X509svidResponse, Status>;
type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct ScriptedApi {
    pub(crate) endpoint: String,
    streams: mpsc::Sender<mpsc::Receiver<Message>>,
    _dir: TempDir,
}

/// The server's end of one `FetchX509SVID` call. Dropping it ends the stream cleanly.
pub(crate) struct Stream(mpsc::Sender<Message>);

impl ScriptedApi {
    pub(crate) fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("api.sock");
        let connections = UnixListenerStream::new(UnixListener::bind(&socket).unwrap());
        let (streams, queue) = mpsc::channel(8);
        let service = SpiffeWorkloadApiServer::new(Service(Mutex::new(queue)));
        tokio::spawn(
            tonic::transport::Server::builder().add_service(service).serve_with_incoming(connections),
        );
        Self { endpoint: format!("unix://{}", socket.display()), streams, _dir: dir }
    }

    /// Prepares the answer to the next call.
    pub(crate) fn next_stream(&self, first: Message) -> Stream {
        let (sender, receiver) = mpsc::channel(8);
        self.streams.try_send(receiver).unwrap();
        let stream = Stream(sender);
        stream.send(first);
        stream
    }
}

impl Stream {
    pub(crate) fn send(&self, message: Message) {
        assert!(self.0.try_send(message).is_ok(), "the client hung up");
    }

    pub(crate) async fn closed(&self) {
        self.0.closed().await;
    }
}

/// A message with a new SVID for each ID, and a bundle for `partner.example` if its root is given.
pub(crate) fn message(
    root: &Authority,
    ids: &[SpiffeId],
    partner_root: Option<CertificateDer<'_>>,
) -> proto::X509svidResponse {
    let svids = ids.iter().map(|id| {
        let leaf = root.leaf(|params| params.subject_alt_names = vec![uri(id.as_str())]);
        proto::X509svid {
            spiffe_id: id.to_string(),
            x509_svid: leaf.chain[0].to_vec(),
            x509_svid_key: leaf.key.serialize_der(),
            bundle: root.der().to_vec(),
            hint: String::new(),
        }
    });
    let federated = partner_root.map(|root| ("spiffe://partner.example".to_owned(), root.to_vec()));
    proto::X509svidResponse {
        svids: svids.collect(),
        crl: Vec::new(),
        federated_bundles: federated.into_iter().collect(),
    }
}

struct Service(Mutex<mpsc::Receiver<mpsc::Receiver<Message>>>);

#[async_trait]
impl SpiffeWorkloadApi for Service {
    type FetchX509SVIDStream = ReceiverStream<Message>;
    type FetchX509BundlesStream = Empty<Result<proto::X509BundlesResponse, Status>>;
    type FetchJWTBundlesStream = Empty<Result<proto::JwtBundlesResponse, Status>>;

    async fn fetch_x509svid(&self, _: Request<proto::X509svidRequest>) -> Answer<Self::FetchX509SVIDStream> {
        let stream = self.0.lock().await.try_recv().map_err(|_| Status::unavailable("still\nstarting"))?;
        Ok(Response::new(stream.into()))
    }

    async fn fetch_x509_bundles(
        &self,
        _: Request<proto::X509BundlesRequest>,
    ) -> Answer<Self::FetchX509BundlesStream> {
        Err(Status::unimplemented("not scripted"))
    }

    async fn fetch_jwtsvid(&self, _: Request<proto::JwtsvidRequest>) -> Answer<proto::JwtsvidResponse> {
        Err(Status::unimplemented("not scripted"))
    }

    async fn fetch_jwt_bundles(
        &self,
        _: Request<proto::JwtBundlesRequest>,
    ) -> Answer<Self::FetchJWTBundlesStream> {
        Err(Status::unimplemented("not scripted"))
    }

    async fn validate_jwtsvid(
        &self,
        _: Request<proto::ValidateJwtsvidRequest>,
    ) -> Answer<proto::ValidateJwtsvidResponse> {
        Err(Status::unimplemented("not scripted"))
    }
}
