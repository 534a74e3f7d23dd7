//! Plain HTTP to the upstream, and nowhere else.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method,
    header::{CONTENT_TYPE, LOCATION},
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
    http: reqwest::Client,
    url: Url,
    /// Ours alone: requests are made anew, so no header of a caller's is ever among them.
    headers: HeaderMap,
    /// The status of the latest answer to a call if that did not look like A2A, else 0.
    odd_status: Arc<AtomicU16>,
}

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
    pub(crate) fn new(url: Url) -> Result<Self, UpstreamError> {
        let localhost = [(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()];
        let http = weave_client::plain_http::client(false)
            // A resolver would choose the address in our place.
            .resolve_to_addrs("localhost", &localhost)
            .pool_idle_timeout(IDLE_TIME)
            .pool_max_idle_per_host(64)
            .build()
            .map_err(|error| UpstreamError::Client(error.into()))?;
        Ok(Self { http, url, headers: HeaderMap::new(), odd_status: Arc::default() })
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
        let odd_status = self.odd_status.load(Relaxed);
        if odd_status == 0 {
            return Ok(());
        }
        match self.try_interface(interface, caller).await {
            Err(error) if error.unusable_status().is_some_and(|status| status == odd_status) => Err(error),
            _ => {
                self.odd_status.store(0, Relaxed);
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
            Self { headers, ..self.clone() },
            settings,
            Some(interface.card.clone()),
        )))
    }

    fn note_answer(&self, response: &reqwest::Response) {
        let media_type =
            response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_usual = response.status().is_success()
            && (media_type.contains("json") || media_type.contains("event-stream"));
        self.odd_status.store(if is_usual { 0 } else { response.status().as_u16() }, Relaxed);
    }
}

#[async_trait]
impl HttpClient for Loopback {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Result<http::Response<Body>, Error> {
        let (mut head, body) = request.into_parts();
        let is_card = head.method == Method::GET && head.uri.path().starts_with("/.well-known/");
        let mut url = self.url.clone();
        let base = if is_card { self.url.path().trim_end_matches('/') } else { "" };
        url.set_path(&format!("{base}{}", head.uri.path()));
        url.set_query(head.uri.query());
        head.headers.extend(self.headers.clone());
        let attempt = || {
            self.http
                .request(head.method.clone(), url.clone())
                .headers(head.headers.clone())
                .body(body.clone())
                .send()
        };
        // Nothing has gone out if no connection was made, so this repeats no message.
        let pauses = ConstantBuilder::new().with_delay(CONNECT_PAUSE).with_max_times(if is_card {
            0
        } else {
            CONNECT_TRIES
        });
        match attempt.retry(pauses).when(reqwest::Error::is_connect).await {
            Ok(response) => {
                if !is_card {
                    self.note_answer(&response);
                }
                unless_redirect(url.path(), response)
            }
            Err(error) if error.is_connect() => {
                Err(Error::new(ErrorKind::Unreachable, "nothing listens there"))
            }
            Err(_) => Err(Error::new(ErrorKind::ConnectionLost, "the connection broke")),
        }
    }
}

/// The headers that say for whom a request is made.
fn identifying(caller: &SpiffeId, Behalf { chain, attested_by }: &Behalf) -> Result<HeaderMap, Error> {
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
    Ok(headers)
}

fn unless_redirect(path: &str, response: reqwest::Response) -> Result<http::Response<Body>, Error> {
    match response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
        Some(target) => {
            let detail = format!("at {path}, a redirect to {target:?}, which a sidecar never follows");
            Err(Error::not_a2a(response.status(), &detail))
        }
        None => Ok(http::Response::from(response).map(Body::new)),
    }
}
