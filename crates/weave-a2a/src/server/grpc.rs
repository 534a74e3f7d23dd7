use super::{Incoming, Server};
use crate::Body;

pub(super) fn is_grpc(_: &http::request::Parts) -> bool {
    false
}
pub(super) async fn respond<C: Send + 'static>(
    server: &Server<C>,
    incoming: Incoming<C>,
) -> http::Response<Body> {
    super::rest::respond(server, incoming).await
}
