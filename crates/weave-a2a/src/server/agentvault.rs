use super::{Incoming, Server};
use crate::Body;

pub(super) async fn card<C: Send + 'static>(
    server: &Server<C>,
    incoming: Incoming<C>,
) -> http::Response<Body> {
    super::rest::respond(server, incoming).await
}
pub(super) async fn respond<C: Send + 'static>(
    server: &Server<C>,
    incoming: Incoming<C>,
) -> http::Response<Body> {
    super::rest::respond(server, incoming).await
}
