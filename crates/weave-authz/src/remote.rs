//! Requests to a server that decides or that serves bundles.

use std::{
    error::Error,
    fmt, iter,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, Url, header::HeaderValue, redirect};
use rustls::{ClientConfig, pki_types::CertificateDer};
use tokio::sync::Mutex;

const MAX_IDLE_CONNECTIONS: usize = 64;
/// Only a handshake shows that an SVID has expired or lost its root, so connections that use one are not kept for long.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(1);

/// Reads a secret each time that it is needed, so that it can rotate. The error must not hold it.
pub(crate) type ReadSecret = Arc<dyn Fn() -> Result<String, String> + Send + Sync>;
type MakeTls = Arc<dyn Fn() -> BoxFuture<'static, Result<ClientConfig, String>> + Send + Sync>;

/// What we show to a server, and how it is verified. By default: nothing, and by the system's roots.
#[derive(Clone, Default)]
#[must_use]
pub struct ServerAccess {
    token: Option<ReadSecret>,
    roots: Option<Vec<CertificateDer<'static>>>,
    tls: Option<MakeTls>,
}

impl ServerAccess {
    /// Sends a bearer token, which `read` gives for each request. It needs HTTPS, or a server on loopback.
    pub fn bearer_token(self, read: impl Fn() -> Result<String, String> + Send + Sync + 'static) -> Self {
        Self { token: Some(Arc::new(read)), ..self }
    }

    /// Trusts these roots in place of the system's.
    pub fn roots(self, roots: Vec<CertificateDer<'static>>) -> Self {
        Self { roots: Some(roots), ..self }
    }

    /// Uses the TLS settings that `make` gives, such as those of `Identity::client_tls`. Each second it is asked again,
    /// and new connections are made.
    pub fn tls<F>(self, make: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<ClientConfig, String>> + Send + 'static,
    {
        Self { tls: Some(Arc::new(move || make().boxed())), ..self }
    }
}

impl fmt::Debug for ServerAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerAccess").finish_non_exhaustive()
    }
}

/// A client that goes only where it is sent: it follows no redirect and uses no proxy.
#[derive(Clone)]
pub(crate) struct ServerClient {
    access: ServerAccess,
    is_https: bool,
    /// With when it was made.
    client: Arc<Mutex<Option<(Instant, Client)>>>,
}

impl ServerClient {
    pub(crate) fn new(url: &Url, access: ServerAccess) -> Result<Self, String> {
        let is_https = url.scheme() == "https";
        if !is_https && (access.roots.is_some() || access.tls.is_some()) {
            return Err("its settings for TLS need an https:// address".to_owned());
        }
        if access.token.is_some() && !is_private(url) {
            return Err("a token is sent only over HTTPS, or to loopback".to_owned());
        }
        Ok(Self { access, is_https, client: Arc::default() })
    }

    pub(crate) async fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, String> {
        let request = self.client().await?.request(method, url);
        let Some(read) = &self.access.token else { return Ok(request) };
        let token = read().map_err(|problem| format!("there is no token: {problem}"))?;
        let mut header =
            HeaderValue::try_from(format!("Bearer {token}")).or(Err("the token is not one line"))?;
        header.set_sensitive(true);
        Ok(request.header(reqwest::header::AUTHORIZATION, header))
    }

    async fn client(&self) -> Result<Client, String> {
        let mut current = self.client.lock().await;
        current.take_if(|(made, _)| self.access.tls.is_some() && made.elapsed() >= CONNECTION_LIFETIME);
        match &*current {
            Some((_, client)) => Ok(client.clone()),
            None => Ok(current.insert((Instant::now(), self.connect().await?)).1.clone()),
        }
    }

    async fn connect(&self) -> Result<Client, String> {
        let client = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
        let client = match (&self.access.tls, &self.access.roots) {
            (Some(make), _) => client.tls_backend_preconfigured(make().await?),
            (None, Some(roots)) => {
                client.tls_certs_only(roots.iter().flat_map(|root| Certificate::from_der(root)))
            }
            (None, None) if self.is_https => client,
            // Loading the system's roots fails in an image that has none.
            (None, None) => client.tls_certs_only([]),
        };
        client.build().map_err(|error| causes(error).join(": "))
    }
}

/// Whether nobody on the network can read or change a request to `url`.
pub(crate) fn is_private(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    url.scheme() == "https" || url.scheme() == "http" && is_loopback
}

/// `None` if it is longer than `limit`.
pub(crate) async fn bounded_body(mut response: Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

/// The URL is left out, since it may hold a secret.
pub(crate) fn causes(error: reqwest::Error) -> Vec<String> {
    let error = error.without_url();
    iter::successors(Some(&error as &dyn Error), |&cause| cause.source()).map(ToString::to_string).collect()
}
