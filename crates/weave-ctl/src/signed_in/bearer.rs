//! Sends requests to one gateway, with the person's token.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::AUTHORIZATION};
use http_body_util::{BodyExt, Limited};
use serde::de::DeserializeOwned;
use serde_json::Value;
use weave::{
    a2a::{self, Body, ErrorKind, HttpClient, Repeat, async_trait},
    client::plain_http,
};

use super::{
    GatewayUrl,
    refresh::{Refresher, sign_in_again},
};
use crate::{
    call_errors::Explained,
    failure::{Failure, Kind},
};

pub(super) const TARGET_HINT: &str =
    "give the name by which the gateway knows the agent, not a SPIFFE ID or a tag";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_JSON_BYTES: usize = 16 << 20;

pub(super) struct Bearer {
    gateway: GatewayUrl,
    pub(super) refresher: Refresher,
    client: reqwest::Client,
}

/// The way to one agent behind the gateway.
pub(super) struct ToAgent {
    pub(super) bearer: Arc<Bearer>,
    pub(super) name: String,
}

impl Bearer {
    pub(super) fn new(gateway: GatewayUrl, refresher: Refresher) -> Result<Self, Failure> {
        let client = plain_http::client(gateway.is_https()).connect_timeout(CONNECT_TIMEOUT).build();
        Ok(Self { gateway, refresher, client: client.map_err(|error| Failure::of(Kind::Config, &error))? })
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, a2a::Error> {
        let request = Request::get(path).body(Bytes::new()).map_err(a2a::Error::internal)?;
        let response = self.send(&request, path).await?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        json(response).await.ok_or_else(|| {
            let failure = Failure::new(Kind::Protocol, format!("{} gave no usable answer", self.gateway));
            Explained::error(
                ErrorKind::InvalidAgentResponse,
                failure.hint("check that it is a Weave gateway"),
            )
        })
    }

    /// A gateway does nothing for a token that it refuses, so any request may be sent again with a new one.
    async fn send(&self, request: &Request<Bytes>, path: &str) -> Result<Response<Body>, a2a::Error> {
        let token = self.access_token(None).await?;
        let mut response = self.send_with(&token, request, path).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let new = self.access_token(Some(&token)).await?;
            if new != token {
                response = self.send_with(&new, request, path).await?;
            }
        }
        match response.status() {
            status if status == StatusCode::UNAUTHORIZED || status.is_redirection() => {
                Err(self.refusal(response).await)
            }
            _ => Ok(response),
        }
    }

    async fn access_token(&self, refused: Option<&str>) -> Result<String, a2a::Error> {
        self.refresher.access_token(refused).await.map_err(|failure| match failure.kind {
            // A stream that is being resumed waits for the issuer, as it would for the agent.
            Kind::Unreachable => Explained::error(ErrorKind::Unreachable, failure),
            _ => Explained::error(ErrorKind::Unauthenticated, failure),
        })
    }

    async fn send_with(
        &self,
        token: &str,
        request: &Request<Bytes>,
        path: &str,
    ) -> Result<Response<Body>, a2a::Error> {
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
            let failure = sign_in_again(&self.gateway, "your token does not fit in a header".to_owned());
            Explained::error(ErrorKind::Unauthenticated, failure)
        })?;
        authorization.set_sensitive(true);
        let outgoing =
            (self.client.request(request.method().clone(), self.gateway.at(path, request.uri().query())))
                .headers(request.headers().clone())
                .header(AUTHORIZATION, authorization)
                .body(request.body().clone());
        let response = outgoing.send().await.map_err(|error| self.unreachable(error))?;
        let token = Bytes::copy_from_slice(token.as_bytes());
        Ok(Response::from(response).map(|body| plain_http::masked(Body::new(body), token)))
    }

    fn unreachable(&self, error: reqwest::Error) -> a2a::Error {
        let cause = plain_http::kind_of(&error);
        let problem = format!("no answer from the gateway {}: {}", self.gateway, plain_http::describe(error));
        let (kind, hint) = match cause {
            ErrorKind::Untrusted => (Kind::Untrusted, "check its URL; for a private CA, set SSL_CERT_FILE"),
            ErrorKind::Unreachable => (Kind::Unreachable, "check its URL, and that it is running"),
            _ => return a2a::Error::new(cause, problem),
        };
        Explained::error(cause, Failure::new(kind, problem).hint(hint))
    }

    /// An error status that no binding will read.
    async fn refusal(&self, response: Response<Body>) -> a2a::Error {
        let (gateway, status) = (&self.gateway, response.status());
        let body: Value = json(response).await.unwrap_or_default();
        let reason =
            body["error"]["message"].as_str().map(|reason| format!(": {reason}")).unwrap_or_default();
        let problem = format!("the gateway {gateway} answered HTTP {status}{reason}");
        let failure = |kind, hint: &str| Failure::new(kind, &problem).hint(hint);
        let (cause, failure) = match status {
            StatusCode::UNAUTHORIZED => (ErrorKind::Unauthenticated, sign_in_again(gateway, problem)),
            StatusCode::FORBIDDEN => (
                ErrorKind::PermissionDenied,
                failure(Kind::Denied, "its operator can say which rule decided"),
            ),
            StatusCode::NOT_FOUND => (ErrorKind::InvalidRequest, failure(Kind::Usage, TARGET_HINT)),
            StatusCode::TOO_MANY_REQUESTS => {
                (ErrorKind::RateLimited, failure(Kind::RateLimited, "try again later"))
            }
            _ if status.is_server_error() => (
                ErrorKind::Unavailable,
                failure(Kind::Unreachable, "try again; if it lasts, the gateway's log has the cause"),
            ),
            _ => (
                ErrorKind::InvalidAgentResponse,
                failure(Kind::Protocol, "check the gateway's URL; a token follows no redirect"),
            ),
        };
        Explained::error(cause, failure)
    }
}

#[async_trait]
impl HttpClient for ToAgent {
    async fn send(&self, request: Request<Bytes>, _: Repeat) -> Result<Response<Body>, a2a::Error> {
        // The card's own paths start with the agent's name.
        let path = request.uri().path();
        if request.method() != Method::GET || !path.starts_with("/.well-known/") {
            return self.bearer.send(&request, path).await;
        }
        let card = self.bearer.send(&request, &format!("/{}{path}", self.name)).await?;
        match card.status() {
            // The client reads how long to wait from the second.
            StatusCode::OK | StatusCode::TOO_MANY_REQUESTS => Ok(card),
            _ => Err(self.bearer.refusal(card).await),
        }
    }
}

async fn json<T: DeserializeOwned>(response: Response<Body>) -> Option<T> {
    let body = Limited::new(response.into_body(), MAX_JSON_BYTES).collect().await.ok()?;
    serde_json::from_slice(&body.to_bytes()).ok()
}
