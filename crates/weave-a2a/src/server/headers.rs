use http::{HeaderMap, HeaderName, header::ACCEPT, request::Parts};

use crate::{
    Activation, Call, Error, ErrorKind, TraceContext, id_rule,
    wire::{self, A2A_JSON, IDEMPOTENCY_KEY, JSON, LAST_EVENT_ID, USER, USER_VERSION_SUFFIX, VERSION},
};

pub(super) fn call<C>(caller: C, headers: &HeaderMap) -> Result<Call<C>, Error> {
    let mut call = Call::new(caller);
    call.extensions = Activation::read_request(headers)?;
    call.trace = TraceContext::read(headers);
    call.user = headers.get(USER).cloned();
    if let Some(key) = text(headers, &IDEMPOTENCY_KEY)? {
        id_rule::check_id("Idempotency-Key", key)?;
        call.idempotency_key = Some(key.to_owned());
    }
    if let Some(id) = text(headers, &LAST_EVENT_ID)? {
        let id =
            id.parse().map_err(|_| Error::invalid_field("Last-Event-ID", "expected an event's number"))?;
        call.last_event_id = Some(id);
    }
    Ok(call)
}

/// The protocol version as `major.minor`. Silence means 0.3 (§3.6).
pub(super) fn version(head: &Parts) -> Result<&str, Error> {
    let in_query = || {
        let mut pairs = head.uri.query()?.split('&').filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(VERSION.as_str())).map(|(_, version)| version)
    };
    Ok(text(&head.headers, &VERSION)?
        .or_else(in_query)
        .filter(|v| !v.is_empty())
        .map(|v| v.strip_suffix(USER_VERSION_SUFFIX).filter(|_| head.headers.contains_key(USER)).unwrap_or(v))
        .map_or("0.3", wire::major_minor))
}

pub(super) fn version_not_offered(version: &str) -> Error {
    let message = format!("A2A version {version} is not offered here; send the header A2A-Version: 1.0");
    Error::new(ErrorKind::VersionNotSupported, message)
}

/// Whether `Accept` names this very type; a wildcard does not count.
pub(super) fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    let lists = headers.get_all(ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|range| {
        let mut pieces = range.split(';').map(str::trim);
        pieces.next().is_some_and(|name| name.eq_ignore_ascii_case(media_type))
            && !pieces.any(|piece| piece.strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0)))
    })
}

pub(super) fn require_json(headers: &HeaderMap) -> Result<(), Error> {
    if wire::has_media_type(headers, JSON) || wire::has_media_type(headers, A2A_JSON) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::ContentTypeNotSupported, format!("Content-Type must be {JSON}")))
}

fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a str>, Error> {
    let value = headers.get(name).map(|value| value.to_str()).transpose();
    Ok(value
        .map_err(|_| Error::invalid_field(name.as_str(), "must be ASCII"))?
        .filter(|text| !text.is_empty()))
}
