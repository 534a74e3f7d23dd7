use super::{Incoming, Server};
use crate::Body;

pub(super) async fn respond<C: Send + 'static>(_: &Server<C>, _: Incoming<C>) -> http::Response<Body> {
    refusal(&crate::Error::new(
        crate::ErrorKind::MethodNotFound,
        format!("no such route; the card is at {}", crate::CARD_PATH),
    ))
}

pub(super) fn refusal(error: &crate::Error) -> http::Response<Body> {
    let status = error.kind().http_status();
    let error =
        serde_json::json!({"code": status.as_u16(), "message": error.message(), "details": error.details()});
    super::typed(
        status,
        crate::wire::JSON,
        crate::wire::whole(serde_json::json!({"error": error}).to_string()),
    )
}
