//! The console's page and its routes, for any server that can tell who asks.

use std::time::Duration;

use axum::{
    Router,
    http::{HeaderMap, HeaderValue, Request, Response},
    response::IntoResponse,
};
use hyper::{body::Incoming, service::Service};
use hyper_util::service::TowerToHyperService;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use weave_a2a::Body;

use super::{Visitor, api, assets, problem::Problem};

/// From a request's headers to its answer, so also how long its body may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);

/// With no trusted type allowed, even our own script cannot turn a string into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const ON_EVERY_RESPONSE: [(&str, &str); 7] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cache-control", "no-store"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// Answers the console's requests. Its server must keep out those of other sites, and say who asks.
#[derive(Debug, Clone)]
pub struct ConsolePages {
    routes: TowerToHyperService<Router>,
    drain: CancellationToken,
}

impl ConsolePages {
    /// The page is at `/`, and its URLs are relative.
    pub fn new() -> Self {
        let drain = CancellationToken::new();
        Self { routes: TowerToHyperService::new(api::routes(drain.clone()).merge(assets::routes())), drain }
    }

    /// With no `visitor`, only the page's own files are served, which hold no data.
    pub async fn respond(&self, visitor: Option<Visitor>, mut request: Request<Incoming>) -> Response<Body> {
        if let Some(visitor) = visitor {
            request.extensions_mut().insert(visitor);
        }
        match timeout(REQUEST_TIMEOUT, self.routes.call(request)).await {
            Ok(Ok(response)) => response.map(Body::new),
            Err(_) => Problem::timed_out().into_response().map(Body::new),
        }
    }

    /// Adds the headers that every answer to a browser must have.
    pub fn protect(headers: &mut HeaderMap) {
        for (name, value) in ON_EVERY_RESPONSE {
            headers.insert(name, HeaderValue::from_static(value));
        }
    }

    /// Ends the requests that only wait for news.
    pub fn begin_drain(&self) {
        self.drain.cancel();
    }
}

impl Default for ConsolePages {
    fn default() -> Self {
        Self::new()
    }
}
