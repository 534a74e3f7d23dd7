use super::endpoint::Exchange;
use crate::{Error, Response};

pub(super) async fn exchange(exchange: Exchange<'_>) -> Result<Response, Error> {
    Err(Error::unsupported(exchange.request))
}
