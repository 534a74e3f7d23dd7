use super::{Incoming, Server};
use crate::Body;

pub(super) async fn respond<C: Send + 'static>(
    server: &Server<C>,
    incoming: Incoming<C>,
) -> http::Response<Body> {
    let outcome = async {
        let card = server.dispatch(incoming.accepted?.0, crate::Request::GetAgentCard).await?;
        let body = crate::wire::whole(crate::json::to_vec(&crate::jsonrpc::Unary(&card))?);
        Ok(super::typed(http::StatusCode::OK, crate::wire::JSON, body))
    };
    outcome.await.unwrap_or_else(|error| super::rest::refusal(&error))
}
