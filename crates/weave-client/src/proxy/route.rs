//! What a proxy serves beside A2A, such as models and tools.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Incoming;
use weave_a2a::{Body, Server, async_trait};

use crate::Requester;

/// Answers the paths under one name, at a sidecar's egress or a gateway.
#[async_trait]
pub trait Route: fmt::Debug + Send + Sync + 'static {
    /// The first segment of its paths. It starts with an underscore, and hides a peer of that name.
    fn name(&self) -> &'static str;

    /// Answers a request whose sender is known, and whose body has arrived. `path` is what follows the name: nothing,
    /// or a slash and more.
    async fn respond(&self, requester: Requester, path: &str, request: Request<Bytes>) -> Response<Body>;
}

/// The routes of one listener.
#[derive(Debug, Clone, Default)]
pub struct Routes(Vec<Arc<dyn Route>>);

impl Routes {
    /// Adds a route, or replaces the one of that name.
    pub fn add(&mut self, route: Arc<dyn Route>) {
        self.0.retain(|other| other.name() != route.name());
        self.0.push(route);
    }

    /// The route that `path` belongs to.
    pub fn find(&self, path: &str) -> Option<&dyn Route> {
        let name = path.split('/').nth(1)?;
        self.0.iter().map(|route| &**route).find(|route| route.name() == name)
    }
}

/// Has `route` answer a request that was [found](Routes::find) for it. The body shares the limits of `bindings`.
pub async fn follow_route<C: Send + 'static>(
    route: &dyn Route,
    bindings: &Server<C>,
    requester: Requester,
    request: Request<Incoming>,
) -> Response<Body> {
    let (head, body) = request.into_parts();
    let uri = head.uri.clone();
    let path = uri.path().get(1 + route.name().len()..).unwrap_or_default();
    match bindings.read_body(requester.owner(), body).await {
        Ok(body) => route.respond(requester, path, Request::from_parts(head, body)).await,
        Err(error) => error.to_http_response(),
    }
}
