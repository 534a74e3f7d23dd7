//! Requests to a provider. The key is added here, and kept out of all that comes back as an error.

use std::{
    error::Error,
    iter,
    time::{Duration, SystemTime},
};

use backon::{ExponentialBuilder, Retryable};
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use reqwest::{Certificate, Client, RequestBuilder, Response, redirect};
use serde_json::Value;
use url::Url;

use crate::{
    AiError, AiErrorKind, Protocol, Provider,
    fault::{Fault, QUOTA_USED_UP},
    mask::Mask,
    provider::is_loopback,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: usize = 64 << 10;
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));
/// A provider that asks for more is as good as down, and a fallback is the better use of the time.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// A provider with its key read, for one request.
#[derive(Clone)]
pub(crate) struct Line {
    pub(crate) base_url: Url,
    pub(crate) name: String,
    protocol: Protocol,
    pub(crate) client: Client,
    pub(crate) key: Option<String>,
    pub(crate) mask: Mask,
}

impl Provider {
    pub(crate) async fn line(&self) -> Result<Line, AiError> {
        let (base_url, key) = (self.url()?, self.key()?);
        let client = self.client.get_or_try_init(|| Box::pin(self.new_client(base_url))).await?.clone();
        Ok(Line {
            base_url: base_url.clone(),
            name: self.name.clone(),
            protocol: self.protocol,
            client,
            mask: Mask::of(key.clone()),
            key,
        })
    }

    async fn new_client(&self, url: &Url) -> Result<Client, AiError> {
        let unusable = |why: &dyn Error| {
            AiError::invalid(format!("no connection to `{}` can be set up", self.name))
                .with_detail(causes(why))
        };
        // A redirect would take the key elsewhere.
        let mut builder =
            Client::builder().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        if is_loopback(url) {
            builder = builder.no_proxy();
        }
        if let Some(path) = &self.ca_cert_path {
            let path = path.clone();
            let read = tokio::task::spawn_blocking(move || weave_agent::read_certificates(&path)).await;
            let roots = read.map_err(|error| unusable(&error))?.map_err(|error| unusable(&error))?;
            let roots: Result<Vec<_>, _> = roots.iter().map(|root| Certificate::from_der(root)).collect();
            builder = builder.tls_certs_only(roots.map_err(|error| unusable(&error))?);
        } else if url.scheme() == "http" {
            // It must work on a system that has no roots.
            builder = builder.tls_certs_only([]);
        }
        builder.build().map_err(|error| unusable(&error))
    }
}

impl Line {
    /// A request with the key. `url` must be the provider's own.
    pub(crate) fn request(&self, method: Method, url: Url) -> RequestBuilder {
        let (name, prefix) = match self.protocol {
            Protocol::Anthropic => (HeaderName::from_static("x-api-key"), ""),
            Protocol::Gemini => (HeaderName::from_static("x-goog-api-key"), ""),
            Protocol::OpenAi | Protocol::Ollama => (header::AUTHORIZATION, "Bearer "),
        };
        let value = self.key.iter().filter_map(|key| HeaderValue::try_from(format!("{prefix}{key}")).ok());
        value.fold(self.client.request(method, url), |request, mut value| {
            value.set_sensitive(true);
            request.header(&name, value)
        })
    }

    /// Any status but success is an error.
    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response, AiError> {
        let response = request.send().await.map_err(|error| self.broken(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = retry_after(response.headers());
        let body = self.read(response, MAX_ERROR_BYTES).await.unwrap_or_default();
        let stated = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let fault = Fault::of(&stated);
        let (kind, verb) = match status {
            _ if fault.as_ref().is_some_and(Fault::is_out_of_quota) => QUOTA_USED_UP,
            StatusCode::PAYMENT_REQUIRED => QUOTA_USED_UP,
            StatusCode::TOO_MANY_REQUESTS => (AiErrorKind::RateLimited, "wants fewer requests"),
            StatusCode::REQUEST_TIMEOUT => (AiErrorKind::Unavailable, "failed"),
            StatusCode::UNAUTHORIZED if self.key.is_none() => {
                (AiErrorKind::Refused, "wants a key, and neither api_key_env nor api_key_file names one")
            }
            StatusCode::UNAUTHORIZED => (AiErrorKind::Refused, "did not accept the key"),
            _ if status.is_server_error() => (AiErrorKind::Unavailable, "failed"),
            _ => (AiErrorKind::Refused, "refused the request"),
        };
        let error = AiError::new(kind, format!("`{}` {verb} (HTTP {})", self.name, status.as_u16()))
            .answered(status.as_u16(), retry_after);
        Err(match fault.filter(|fault| !fault.words.is_empty()) {
            Some(fault) => self.quoting(error, fault.words),
            None => self.quoting(error, &String::from_utf8_lossy(&body)),
        })
    }

    /// An error that came with HTTP 200. It is `unknown` if its code says nothing to us.
    pub(crate) fn reported(&self, fault: &Fault<'_>, unknown: AiError) -> AiError {
        let code = fault.number().map(|code| format!(" (code {code})")).unwrap_or_default();
        let error = fault.meaning().map_or(unknown, |(kind, verb)| {
            AiError::new(kind, format!("`{}` {verb}{code}", self.name)).answered(200, None)
        });
        self.quoting(error, fault.words)
    }

    pub(crate) async fn read(&self, mut response: Response, limit: usize) -> Result<Bytes, AiError> {
        let mut body = BytesMut::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            if body.len() + chunk.len() > limit {
                return Err(self.too_large(limit));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.freeze())
    }

    /// Adds the provider's words. Servers quote a request's headers in their errors.
    pub(crate) fn quoting(&self, error: AiError, words: &str) -> AiError {
        if words.trim().is_empty() { error } else { error.with_detail(self.mask.text(words)) }
    }

    pub(crate) fn too_large(&self, limit: usize) -> AiError {
        AiError::new(AiErrorKind::TooLarge, format!("the answer of `{}` is over {limit} bytes", self.name))
    }

    /// Once a request is out the provider may be at work on it, so only a failure to connect is transient.
    pub(crate) fn broken(&self, error: reqwest::Error) -> AiError {
        let ours = match error.is_connect() {
            true => AiError::new(AiErrorKind::Unavailable, format!("`{}` cannot be reached", self.name)),
            false => AiError::bad_output(format!("the answer of `{}` broke off", self.name)),
        };
        self.quoting(ours, &causes(&error))
    }
}

/// Repeats `attempt` while its error is transient, and waits at least as long as the provider asks.
pub(crate) async fn retrying<T, F>(retries: usize, attempt: impl FnMut() -> F) -> Result<T, AiError>
where
    F: Future<Output = Result<T, AiError>>,
{
    retrying_if(AiError::is_transient, retries, attempt).await
}

pub(crate) async fn retrying_if<T, F>(
    is_worth_it: impl Fn(&AiError) -> bool,
    retries: usize,
    attempt: impl FnMut() -> F,
) -> Result<T, AiError>
where
    F: Future<Output = Result<T, AiError>>,
{
    let (shortest, longest) = RETRY_PAUSES;
    let pauses = ExponentialBuilder::new().with_min_delay(shortest).with_max_delay(longest).with_jitter();
    let pause = |error: &AiError, ours: Option<Duration>| match error.retry_after() {
        Some(asked) => ours.filter(|_| asked <= LONGEST_RETRY_AFTER).map(|ours| ours.max(asked)),
        None => ours,
    };
    attempt.retry(pauses.with_max_times(retries)).when(is_worth_it).adjust(pause).await
}

/// Gives `work` this long.
pub(crate) async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = Result<T, AiError>>,
) -> Result<T, AiError> {
    tokio::time::timeout(limit, work).await.map_err(|_| late(what, limit))?
}

pub(crate) fn late(what: &str, limit: Duration) -> AiError {
    AiError::new(AiErrorKind::TimedOut, format!("{what} did not finish within {limit:?}"))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

fn causes(error: &dyn Error) -> String {
    iter::successors(Some(error), |&error| error.source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
