//! The public card, with what HTTP caches need (§8.6).

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header, request::Parts};
use httpdate::HttpDate;

use super::{Incoming, Server};
use crate::{AgentCard, Body, Error, Request, Response, json, wire};

const MAX_AGE: Duration = Duration::from_secs(300);

/// A card as it goes out. The server keeps the last one, to know since when it has been the same.
#[derive(Clone)]
pub(super) struct Edition {
    card: Arc<AgentCard>,
    body: Bytes,
    etag: String,
    modified: HttpDate,
    /// Dates have whole seconds, so one that the edition before had too tells nothing.
    shares_its_date: bool,
}

pub(super) async fn respond<C: Send + 'static>(
    server: &Server<C>,
    Incoming { head, accepted }: Incoming<C>,
) -> http::Response<Body> {
    let outcome = async {
        let Response::Card(card) = server.dispatch(accepted?.0, Request::GetAgentCard).await? else {
            return Err(Error::internal("the handler's answer is not a card"));
        };
        Edition::of(card, server)?.answer(&head)
    };
    outcome.await.unwrap_or_else(|error| super::rest::refusal(&error))
}

impl Edition {
    fn of<C>(card: Arc<AgentCard>, server: &Server<C>) -> Result<Self, Error> {
        let mut last = server.last_card.lock();
        if let Some(same) = last.as_ref().filter(|last| Arc::ptr_eq(&last.card, &card) || last.card == card) {
            return Ok(same.clone());
        }
        let body =
            if server.v0_3_card { json::to_vec(&card.with_v0_3_members()) } else { json::to_vec(&card) }?;
        let etag = format!("\"{}\"", URL_SAFE_NO_PAD.encode(digest(&SHA256, &body)));
        let modified = HttpDate::from(SystemTime::now());
        let shares_its_date = last.as_ref().is_some_and(|last| last.modified >= modified);
        Ok(last.insert(Self { card, body: body.into(), etag, modified, shares_its_date }).clone())
    }

    fn answer(self, request: &Parts) -> Result<http::Response<Body>, Error> {
        let response = http::Response::builder()
            .header(header::CACHE_CONTROL, format!("max-age={}", self.card.lifetime(MAX_AGE).as_secs()))
            .header(header::ETAG, &self.etag)
            .header(header::LAST_MODIFIED, self.modified.to_string());
        let response = if self.is_known_to(&request.headers) {
            response.status(StatusCode::NOT_MODIFIED).body(Bytes::new())
        } else {
            (response.header(header::CONTENT_TYPE, wire::JSON))
                .header(header::CONTENT_LENGTH, self.body.len())
                .body(if request.method == Method::HEAD { Bytes::new() } else { self.body })
        };
        Ok(response.map_err(Error::internal)?.map(wire::whole))
    }

    /// A tag outranks a date (RFC 9110 §13.2.2).
    fn is_known_to(&self, headers: &HeaderMap) -> bool {
        if headers.contains_key(header::IF_NONE_MATCH) {
            let lists = headers.get_all(header::IF_NONE_MATCH).iter().filter_map(|list| list.to_str().ok());
            let mut tags = lists.flat_map(|list| list.split(',')).map(str::trim);
            return tags.any(|tag| tag == "*" || tag.trim_start_matches("W/") == self.etag);
        }
        let since = headers.get(header::IF_MODIFIED_SINCE).and_then(|date| date.to_str().ok()?.parse().ok());
        since.is_some_and(|since: HttpDate| {
            since > self.modified || (since == self.modified && !self.shares_its_date)
        })
    }
}
