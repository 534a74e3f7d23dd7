//! Agents that have no SPIFFE identity, reached over ordinary HTTPS.

use std::{fmt::Display, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, StatusCode, request::Parts};
use reqwest::{Certificate, Client, Url, tls};
use tokio::sync::OnceCell;
use weave_a2a::{Body, Error, ErrorKind, HttpClient, Repeat, async_trait};
use weave_guard::{ExternalError, ExternalPeer};
use weave_identity::Identity;

use crate::plain_http::{self, masked};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDLE_CONNECTIONS: usize = 8;

/// Carries A2A requests to one external peer's origin, and nowhere else.
#[derive(Clone)]
pub(crate) struct Https {
    peer: Arc<ExternalPeer>,
    /// Never presented. Policy allowed the call to this identity, so calls end with it.
    caller: Identity,
    /// Made on first use, since loading the system's roots would slow the start.
    client: Arc<OnceCell<Client>>,
}

#[async_trait]
impl HttpClient for Https {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Result<http::Response<Body>, Error> {
        self.send_with(request, self.load(ExternalPeer::credential).await?).await
    }
}

impl Https {
    pub(crate) fn new(peer: Arc<ExternalPeer>, caller: Identity) -> Self {
        Self { peer, caller, client: Arc::default() }
    }

    /// The credential is masked in the answer.
    pub(crate) async fn send_with(
        &self,
        request: http::Request<Bytes>,
        credential: Option<(HeaderName, HeaderValue)>,
    ) -> Result<http::Response<Body>, Error> {
        self.caller.svid().map_err(|error| self.error(ErrorKind::Unreachable, error))?;
        let client = self.client.get_or_try_init(|| self.load(client)).await?;

        let secret = credential.as_ref().map_or(&[][..], |(_, value)| value.as_bytes());
        let secret = Bytes::copy_from_slice(secret.strip_prefix(b"Bearer ").unwrap_or(secret));

        let (mut head, body) = request.into_parts();
        let has_credential = credential.is_some();
        head.headers.extend(credential);
        let request = client.request(head.method.clone(), self.url(&head)?).headers(head.headers).body(body);
        let response = request.send().await.map_err(|error| self.failure(error))?;
        match response.status() {
            // The body is dropped, since it may repeat the credential.
            StatusCode::UNAUTHORIZED => Err(self.error(
                ErrorKind::Unauthenticated,
                match has_credential {
                    true => "it refused our credential (HTTP 401)",
                    false => "it wants a credential, and none is configured (HTTP 401)",
                },
            )),
            status if status.is_redirection() && status != StatusCode::NOT_MODIFIED => Err(self.error(
                ErrorKind::InvalidAgentResponse,
                format_args!("it answered HTTP {status}, and redirects are not followed"),
            )),
            _ => Ok(http::Response::from(response).map(|body| masked(Body::new(body), secret))),
        }
    }

    /// Only the path and the query come from the request. Joining URLs would let `//host` change the origin.
    fn url(&self, head: &Parts) -> Result<Url, Error> {
        let path = head.uri.path();
        // `Url` would resolve these, and so turn a task named `..` into another operation than policy saw.
        let dotted = path.to_ascii_lowercase().replace("%2e", ".");
        if dotted.split(['/', '\\']).any(|segment| matches!(segment, "." | "..")) {
            return Err(self.error(ErrorKind::InvalidParams, "`.` and `..` cannot be part of a path"));
        }
        let is_card = head.method == Method::GET && path.starts_with("/.well-known/");
        let base = if is_card { self.peer.base_url().path().trim_end_matches('/') } else { "" };
        let mut url = self.peer.base_url().clone();
        url.set_path(&format!("{base}{path}"));
        url.set_query(head.uri.query());
        Ok(url)
    }

    /// Reads files away from the runtime's threads.
    async fn load<T: Send + 'static>(
        &self,
        read: fn(&ExternalPeer) -> Result<T, ExternalError>,
    ) -> Result<T, Error> {
        let peer = self.peer.clone();
        let loaded = tokio::task::spawn_blocking(move || read(&peer)).await.map_err(Error::internal)?;
        loaded.map_err(|error| self.error(ErrorKind::Unreachable, error))
    }

    fn failure(&self, error: reqwest::Error) -> Error {
        self.error(plain_http::kind_of(&error), plain_http::describe(error))
    }

    fn error(&self, kind: ErrorKind, problem: impl Display) -> Error {
        Error::new(kind, format!("external peer `{}` at {}: {problem}", self.peer.name(), self.peer.url()))
    }
}

fn client(peer: &ExternalPeer) -> Result<Client, ExternalError> {
    let mut builder = plain_http::client(true)
        .https_only(true)
        .tls_version_min(tls::Version::TLS_1_3)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
    if let Some(roots) = peer.roots()? {
        let roots = roots.iter().map(|root| Certificate::from_der(root)).collect::<Result<Vec<_>, _>>();
        builder = builder.tls_certs_only(roots.map_err(|error| ExternalError::Roots(error.to_string()))?);
    }
    builder.build().map_err(|error| ExternalError::Roots(plain_http::describe(error)))
}
