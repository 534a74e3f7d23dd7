//! An OTLP receiver on the protocol's own generated types, for gRPC and for HTTP on one port.

use std::{collections::BTreeMap, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value},
    trace::v1::{span::SpanKind, status::StatusCode},
};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::watch,
    task::JoinSet,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{body::Body, codegen::Service};

use super::in_time;

pub(crate) struct Collector {
    pub(crate) address: SocketAddr,
    inbox: Inbox,
    _serving: AbortOnDropHandle<()>,
}

#[derive(Debug, Clone)]
pub(crate) struct Span {
    pub(crate) service: String,
    pub(crate) protocol: &'static str,
    pub(crate) name: String,
    pub(crate) kind: SpanKind,
    pub(crate) trace: String,
    pub(crate) id: String,
    /// Empty for the first of a trace.
    pub(crate) parent: String,
    pub(crate) duration: Duration,
    pub(crate) is_error: bool,
    pub(crate) attributes: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
struct Inbox(watch::Sender<Vec<Span>>);

impl Collector {
    pub(crate) async fn start() -> Self {
        Self::serve(None).await
    }

    /// Serves TLS as `localhost`, and gives its certificate in PEM.
    pub(crate) async fn with_tls() -> (Self, String) {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config = config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap();
        config.alpn_protocols = vec![b"h2".to_vec()];
        (Self::serve(Some(Arc::new(config).into())).await, made.cert.pem())
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) fn spans(&self) -> Vec<Span> {
        self.inbox.0.borrow().clone()
    }

    /// Waits for the first span of `service` with this name.
    pub(crate) async fn span(&self, service: &str, name: &str) -> Span {
        let find =
            |spans: &[Span]| spans.iter().find(|span| span.service == service && span.name == name).cloned();
        in_time(self.inbox.0.subscribe().wait_for(|spans| find(spans).is_some())).await.unwrap();
        find(&self.spans()).unwrap()
    }

    async fn serve(tls: Option<TlsAcceptor>) -> Self {
        let (listener, inbox) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Inbox::default());
        let (address, shared) = (listener.local_addr().unwrap(), inbox.clone());
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (inbox, tls) = (shared.clone(), tls.clone());
                connections.spawn(async move {
                    let Some(tls) = tls else { return inbox.serve(socket).await };
                    if let Ok(socket) = tls.accept(socket).await {
                        inbox.serve(socket).await;
                    }
                });
            }
        });
        Self { address, inbox, _serving: AbortOnDropHandle::new(serving) }
    }
}

impl Inbox {
    async fn serve(self, socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let service = service_fn(move |request| self.clone().respond(request));
        auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service).await.ok();
    }

    async fn respond(self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        if request.uri().path() != "/v1/traces" {
            return TraceServiceServer::new(self).call(request).await;
        }
        assert_eq!(request.headers()["content-type"], "application/x-protobuf");
        self.take("http", Message::decode(request.collect().await.unwrap().to_bytes()).unwrap());
        Ok(Response::new(Body::empty()))
    }

    fn take(&self, protocol: &'static str, request: ExportTraceServiceRequest) {
        let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat();
        let mut spans = Vec::new();
        for of_one_service in request.resource_spans {
            let resource = texts(&of_one_service.resource.unwrap().attributes);
            spans.extend(of_one_service.scope_spans.iter().flat_map(|scope| &scope.spans).map(|span| Span {
                service: resource["service.name"].clone(),
                protocol,
                name: span.name.clone(),
                kind: span.kind(),
                trace: hex(&span.trace_id),
                id: hex(&span.span_id),
                parent: hex(&span.parent_span_id),
                duration: Duration::from_nanos(span.end_time_unix_nano - span.start_time_unix_nano),
                is_error: span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error),
                attributes: texts(&span.attributes),
            }));
        }
        self.0.send_modify(|all| all.extend(spans));
    }
}

#[tonic::async_trait]
impl TraceService for Inbox {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        self.take("grpc", request.into_inner());
        Ok(tonic::Response::new(ExportTraceServiceResponse::default()))
    }
}

fn texts(attributes: &[KeyValue]) -> BTreeMap<String, String> {
    let text = |pair: &KeyValue| match pair.value.clone()?.value? {
        any_value::Value::StringValue(text) => Some((pair.key.clone(), text)),
        _ => None,
    };
    attributes.iter().filter_map(text).collect()
}
