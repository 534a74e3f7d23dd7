use futures::StreamExt;
use http::StatusCode;

use super::{
    endpoint::Exchange,
    jsonrpc::{Answer, post},
};
use crate::{
    Error, Event, Response, jsonrpc,
    v0_3::{self, method},
};

pub(super) async fn exchange(exchange: Exchange<'_>) -> Result<Response, Error> {
    let mut items = match post(exchange, method::write_request(exchange.request)?).await? {
        Answer::Stream(items) => items,
        Answer::Whole(status, body) => {
            return method::read_result(exchange.request, jsonrpc::open_answer(status, &body)?);
        }
    };
    let events = async_stream::try_stream! {
        while let Some(item) = items.next().await {
            let item = item?;
            let (update, is_final) = v0_3::read_update(jsonrpc::open_answer(StatusCode::OK, &item.data)?)?;
            yield Event::new(item.id, update);
            if is_final {
                return;
            }
        }
    };
    Ok(Response::Stream(events.boxed()))
}
