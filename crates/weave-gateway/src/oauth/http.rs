//! Requests to an issuer, with limits on where they go, how long they take and how much is read.

use std::time::Duration;

use http::{
    StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use reqwest::{RequestBuilder, Url};
use serde::{Deserialize, de::DeserializeOwned};
use weave_client::plain_http;

use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Http {
    client: reqwest::Client,
    server: Url,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
    #[serde(default)]
    error_description: String,
}

impl Http {
    pub(crate) fn to(server: &str) -> Result<Self, Error> {
        let rule = || Error::Unavailable(format!("{server:?} is neither an https:// URL nor on loopback"));
        let server = Url::parse(server).ok().filter(plain_http::is_private).ok_or_else(rule)?;
        let client = plain_http::client(server.scheme() == "https").timeout(TIMEOUT).build();
        Ok(Self { client: client.map_err(|error| Error::Unavailable(plain_http::describe(error)))?, server })
    }

    pub(super) fn is_at(&self, url: &str) -> bool {
        Url::parse(url).is_ok_and(|url| url.origin() == self.server.origin())
    }

    /// A URL that the server has named. Only a server that is on loopback itself may lead there.
    pub(crate) fn url(&self, name: &str, named: &Option<String>) -> Result<Url, Error> {
        let problem = |what| Error::Unavailable(format!("{} {what} {name}", self.server));
        let is_local = |url| plain_http::loopback_of(url).is_some();
        let url = Url::parse(named.as_ref().ok_or_else(|| problem("offers no"))?).ok();
        match url {
            Some(url) if plain_http::is_private(&url) && (is_local(&self.server) || !is_local(&url)) => {
                Ok(url)
            }
            _ => Err(problem("names no https:// URL as its")),
        }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<T, Error> {
        let (status, body) = exchange(&url, self.client.get(url.clone())).await?;
        parse(&url, status, &body)
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        url: Url,
        client_id: &str,
        secret: Option<&str>,
        form: &[(&str, &str)],
    ) -> Result<T, Error> {
        let encoded = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(form)
            .extend_pairs(secret.is_none().then_some(("client_id", client_id)))
            .finish();
        let request = self
            .client
            .post(url.clone())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(body);
        let request = match secret {
            Some(secret) => request.basic_auth(encoded(client_id), Some(encoded(secret))),
            None => request,
        };
        let (status, body) = exchange(&url, request).await?;
        let may_be_refusal = status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS;
        match serde_json::from_slice::<Refusal>(&body).ok().filter(|_| may_be_refusal) {
            Some(refusal) => {
                // Some issuers quote the grant that they refuse.
                let secrets =
                    form.iter().filter(|(name, _)| name.ends_with("token") || name.ends_with("code"));
                let text =
                    secrets.fold(refusal.error_description, |text, (_, secret)| text.replace(secret, "..."));
                Err(Error::refused(&refusal.error, &text))
            }
            None => parse(&url, status, &body),
        }
    }
}

async fn exchange(url: &Url, request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), Error> {
    let failed =
        |error| Error::Unavailable(format!("{url} does not answer: {}", plain_http::describe(error)));
    let mut response = request.header(ACCEPT, "application/json").send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > MAX_ANSWER_BYTES {
            return Err(Error::Unavailable(format!("{url} answers with more than 1 MiB")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), body))
}

/// The parser's own message could quote a token.
fn parse<T: DeserializeOwned>(url: &Url, status: StatusCode, body: &[u8]) -> Result<T, Error> {
    if !status.is_success() {
        return Err(Error::Unavailable(format!("{url} answers {status}")));
    }
    // A revocation is answered with no body.
    serde_json::from_slice(if body.is_empty() { b"null" } else { body })
        .map_err(|_| Error::Unavailable(format!("{url} answers with something else than OAuth defines")))
}
