//! Plain HTTP to the upstream, and nowhere else.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Uri,
    header::{CONTENT_TYPE, LOCATION},
    uri::{Authority, Scheme},
};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use reqwest::Url;
use weave_a2a::{
    AgentCard, AgentInterface, Binding, Body, Client, Error, ErrorKind, HttpClient, Remote, RemoteSettings,
    Repeat, TaskId, async_trait,
};
use weave_guard::chain::Behalf;
use weave_id::SpiffeId;

use crate::{
    UpstreamError,
    egress::{TOKEN_HEADER, TokenLease},
    feed::in_time,
};

const CARD_TIMEOUT: Duration = Duration::from_secs(5);
/// Together these cover an upstream that restarts quickly.
const CONNECT_TRIES: usize = 30;
const CONNECT_PAUSE: Duration = Duration::from_millis(100);
const MAX_CARD_BYTES: usize = 1 << 20;
/// Below the time after which common servers close an idle connection, since a send is never repeated.
const IDLE_TIME: Duration = Duration::from_secs(1);

/// How the upstream is called, as its card says.
pub(crate) struct Interface {
    pub(crate) card: Arc<AgentCard>,
    pub(crate) binding: Binding,
}

#[derive(Clone)]
pub(crate) struct Loopback {
    shared: Arc<Shared>,
    /// Ours alone: requests are made anew, so no header of a caller's is ever among them.
    headers: HeaderMap,
}

/// hyper's client follows no redirect and uses no proxy.
struct Shared {
    http: legacy::Client<HttpConnector<Localhost>, Full<Bytes>>,
    authority: Authority,
    /// The path that the card is under, with no slash at its end.
    base: String,
    /// The status of the latest answer to a call if that did not look like A2A, else 0.
    odd_status: AtomicU16,
}

/// The only name that an upstream can have. The system's resolver would choose the address in our place.
#[derive(Clone)]
struct Localhost;

impl Interface {
    pub(crate) fn read(json: &[u8]) -> Result<Self, String> {
        let mut card = AgentCard::read(json).map_err(|error| error.to_string())?;
        card.supported_interfaces.retain(|offer| !offer.protocol_binding.eq_ignore_ascii_case("GRPC"));
        let binding = (card.callable_interface().and_then(AgentInterface::binding))
            .ok_or("it offers neither JSON-RPC nor HTTP+JSON of A2A 1.0, nor JSON-RPC of 0.3")?;
        Ok(Self { card: Arc::new(card), binding })
    }
}

impl Loopback {
    pub(crate) fn new(url: &Url) -> Result<Self, UpstreamError> {
        let mut connector = HttpConnector::new_with_resolver(Localhost);
        connector.set_nodelay(true);
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIME)
            .pool_max_idle_per_host(64)
            .build(connector);
        let authority = url.authority().parse().map_err(|_| UpstreamError::Url)?;
        let base = url.path().trim_end_matches('/').to_owned();
        let shared = Arc::new(Shared { http, authority, base, odd_status: AtomicU16::new(0) });
        Ok(Self { shared, headers: HeaderMap::new() })
    }

    /// The error is for the operator.
    pub(crate) async fn card(&self) -> Result<Bytes, String> {
        let remote = Remote::new(self.clone(), RemoteSettings::default().max_reply_bytes(MAX_CARD_BYTES));
        in_time(CARD_TIMEOUT, remote.card_bytes()).await.map_err(|error| error.to_string())
    }

    /// Asks for a task that does not exist, which changes nothing and shows whether the card's interface serves A2A.
    pub(crate) async fn try_interface(&self, interface: &Interface, caller: &SpiffeId) -> Result<(), Error> {
        use ErrorKind::*;
        let client = self.client(interface, caller, &Behalf::default(), None)?;
        let is_fault = |error: &Error| {
            error.unusable_status().is_some()
                || matches!(
                    error.kind(),
                    Unreachable | ConnectionLost | Unauthenticated | VersionNotSupported
                )
        };
        in_time(CARD_TIMEOUT, client.get_task(TaskId::generate()))
            .await
            .err()
            .filter(is_fault)
            .map_or(Ok(()), Err)
    }

    /// Whether the latest call's answer, if it was not A2A, is what any call would get. Only then is the upstream asked.
    pub(crate) async fn check_latest_answer(
        &self,
        interface: &Interface,
        caller: &SpiffeId,
    ) -> Result<(), Error> {
        let odd_status = self.shared.odd_status.load(Relaxed);
        if odd_status == 0 {
            return Ok(());
        }
        match self.try_interface(interface, caller).await {
            Err(error) if error.unusable_status().is_some_and(|status| status == odd_status) => Err(error),
            _ => {
                self.shared.odd_status.store(0, Relaxed);
                Ok(())
            }
        }
    }

    /// A client whose every request says for whom it is made.
    pub(crate) fn client(
        &self,
        interface: &Interface,
        caller: &SpiffeId,
        behalf: &Behalf,
        lease: Option<&TokenLease>,
    ) -> Result<Client, Error> {
        let mut headers = identifying(caller, behalf)?;
        headers.extend(lease.map(|lease| (TOKEN_HEADER, lease.header_value())));
        let settings = RemoteSettings::default().binding(interface.binding);
        Ok(Client::new(Remote::with_card(
            Self { headers, shared: self.shared.clone() },
            settings,
            Some(interface.card.clone()),
        )))
    }

    fn note_answer(&self, response: &http::Response<Incoming>) {
        let media_type =
            response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_usual = response.status().is_success()
            && (media_type.contains("json") || media_type.contains("event-stream"));
        self.shared.odd_status.store(if is_usual { 0 } else { response.status().as_u16() }, Relaxed);
    }
}

#[async_trait]
impl HttpClient for Loopback {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Result<http::Response<Body>, Error> {
        let (mut head, body) = request.into_parts();
        let is_card = head.method == Method::GET && head.uri.path().starts_with("/.well-known/");
        let (Shared { http, authority, base, .. }, path) = (&*self.shared, head.uri.to_string());
        let path = if is_card { format!("{base}{path}") } else { path };
        let uri = Uri::builder().scheme(Scheme::HTTP).authority(authority.clone()).path_and_query(path);
        head.uri = uri.build().map_err(Error::internal)?;
        head.headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        let attempt = || http.request(http::Request::from_parts(head.clone(), Full::new(body.clone())));
        // Nothing has gone out if no connection was made, so this repeats no message.
        let pauses = ConstantBuilder::new().with_delay(CONNECT_PAUSE).with_max_times(if is_card {
            0
        } else {
            CONNECT_TRIES
        });
        match attempt.retry(pauses).when(legacy::Error::is_connect).await {
            Ok(response) => {
                if !is_card {
                    self.note_answer(&response);
                }
                unless_redirect(head.uri.path(), response)
            }
            Err(error) if error.is_connect() => {
                Err(Error::new(ErrorKind::Unreachable, "nothing listens there"))
            }
            Err(_) => Err(Error::new(ErrorKind::ConnectionLost, "the connection broke")),
        }
    }
}

impl tower_service::Service<legacy::connect::dns::Name> for Localhost {
    type Response = std::array::IntoIter<SocketAddr, 2>;
    type Error = io::Error;
    type Future = std::future::Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<io::Result<()>> {
        Ok(()).into()
    }

    fn call(&mut self, _: legacy::connect::dns::Name) -> Self::Future {
        std::future::ready(Ok([(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()].into_iter()))
    }
}

/// The headers that say for whom a request is made.
fn identifying(caller: &SpiffeId, Behalf { chain, attested_by, user }: &Behalf) -> Result<HeaderMap, Error> {
    let value = |text: &str| HeaderValue::try_from(text).map_err(Error::internal);
    let mut headers = HeaderMap::new();
    headers.insert("x-weave-caller", value(caller.as_str())?);
    if !chain.is_empty() {
        let chain: Vec<_> = chain.iter().map(SpiffeId::as_str).collect();
        headers.insert("x-weave-chain", value(&chain.join(","))?);
    }
    if let Some(attester) = attested_by {
        headers.insert("x-weave-chain-attested-by", value(attester.as_str())?);
    }
    if let Some(user) = user {
        headers.insert("x-weave-user", weave_guard::describe_user(user)?);
    }
    Ok(headers)
}

fn unless_redirect(path: &str, response: http::Response<Incoming>) -> Result<http::Response<Body>, Error> {
    match response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
        Some(target) => {
            let detail = format!("at {path}, a redirect to {target:?}, which a sidecar never follows");
            Err(Error::not_a2a(response.status(), &detail))
        }
        None => Ok(response.map(Body::new)),
    }
}
