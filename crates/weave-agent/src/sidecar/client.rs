//! Plain HTTP to the upstream, and nowhere else.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::Full;
use reqwest::Url;
use weave_a2a::{Body, Client, Error, ErrorKind, HttpClient, Remote, RemoteSettings, Repeat, async_trait};
use weave_id::SpiffeId;

use super::{Offer, UpstreamError, feed::in_time};
use crate::egress::{Loan, TOKEN_HEADER};

const CARD_TIMEOUT: Duration = Duration::from_secs(5);
/// Together these cover an upstream that restarts quickly.
const CONNECT_TRIES: usize = 30;
const CONNECT_PAUSE: Duration = Duration::from_millis(100);
const MAX_CARD_BYTES: usize = 1 << 20;
/// Below the time after which common servers close an idle connection, since a send is never repeated.
const IDLE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Loopback {
    http: reqwest::Client,
    url: Url,
    /// Ours alone: requests are made anew, so no header of a caller's is ever among them.
    headers: HeaderMap,
    /// Spares each task a fetch.
    card: Option<Bytes>,
}

impl Loopback {
    pub(super) fn new(url: Url) -> Result<Self, UpstreamError> {
        let localhost = [(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()];
        let http = crate::direct::client(false)
            // A resolver would choose the address in our place.
            .resolve_to_addrs("localhost", &localhost)
            .pool_idle_timeout(IDLE_TIME)
            .pool_max_idle_per_host(64)
            .build()
            .map_err(|error| UpstreamError::Client(error.into()))?;
        Ok(Self { http, url, headers: HeaderMap::new(), card: None })
    }

    /// The error is for the operator.
    pub(super) async fn card(&self) -> Result<Bytes, String> {
        let remote = Remote::new(self.clone(), RemoteSettings::default().max_reply_bytes(MAX_CARD_BYTES));
        in_time(CARD_TIMEOUT, remote.card_bytes()).await.map_err(|error| error.to_string())
    }

    /// A client whose every request says for whom it is made.
    pub(super) fn client(
        &self,
        offer: &Offer,
        caller: &SpiffeId,
        chain: &[SpiffeId],
        loan: Option<&Loan>,
    ) -> Result<Client, Error> {
        let value = |text: &str| HeaderValue::try_from(text).map_err(Error::internal);
        let mut headers = HeaderMap::new();
        headers.insert("x-weave-caller", value(caller.as_str())?);
        if !chain.is_empty() {
            let chain: Vec<_> = chain.iter().map(SpiffeId::as_str).collect();
            headers.insert("x-weave-chain", value(&chain.join(","))?);
        }
        headers.extend(loan.map(|loan| (TOKEN_HEADER, loan.header_value())));
        let http = Self { headers, card: Some(offer.published.clone()), ..self.clone() };
        Ok(Client::new(Remote::new(http, RemoteSettings::default().binding(offer.binding))))
    }
}

#[async_trait]
impl HttpClient for Loopback {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Result<http::Response<Body>, Error> {
        let (mut head, body) = request.into_parts();
        let is_card = head.method == Method::GET && head.uri.path().starts_with("/.well-known/");
        if let Some(card) = self.card.clone().filter(|_| is_card) {
            return Ok(http::Response::new(Body::new(Full::new(card))));
        }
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
            Ok(response) => Ok(http::Response::from(response).map(Body::new)),
            Err(error) if error.is_connect() => {
                Err(Error::new(ErrorKind::Unreachable, "nothing listens there"))
            }
            Err(_) => Err(Error::new(ErrorKind::ConnectionLost, "the connection broke")),
        }
    }
}

/// What a caller may learn of the upstream's error. Its text may be a stack trace or quote a payload.
pub(super) fn screened(error: Error) -> Error {
    use ErrorKind::*;
    tracing::warn!(kind = error.kind().reason(), "a call to the upstream failed");
    tracing::debug!(%error, "the upstream's error");
    let (kind, what) = match error.kind() {
        kind @ InvalidParams => (kind, "finds the message invalid"),
        kind @ ContentTypeNotSupported => (kind, "does not take this media type"),
        kind @ UnsupportedOperation => (kind, "does not take this message"),
        kind @ ExtensionSupportRequired => (kind, "requires an extension; see its card"),
        kind @ Unreachable => (kind, "cannot be reached"),
        kind @ (RateLimited | Unavailable) => (kind, "is busy"),
        TaskNotFound => (Internal, "no longer has the task"),
        ConnectionLost => (Internal, "broke off"),
        InvalidAgentResponse => (Internal, "gave an answer that is not A2A, or is over 32 MiB"),
        _ => (Internal, "failed"),
    };
    let screened = Error::new(kind, format!("the agent behind the sidecar {what}"));
    error.retry_after().into_iter().fold(screened, Error::with_retry_after)
}
