//! The parameters of a request, and the kinds of answer.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::Full;
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

pub(super) type Answer = Response<Full<Bytes>>;

/// A query or a posted form.
pub(super) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    /// OAuth forbids giving a parameter twice, and counts an empty one as absent.
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let mut all = BTreeMap::new();
        let given = form_urlencoded::parse(text).into_owned().filter(|(_, value)| !value.is_empty());
        given.into_iter().all(|(name, value)| all.insert(name, value).is_none()).then_some(Self(all))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

pub(super) fn answer(status: StatusCode, content_type: &'static str, body: String) -> Answer {
    let mut answer = Response::new(Full::from(body));
    *answer.status_mut() = status;
    answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    answer
}

pub(super) fn ok(body: &Value) -> Answer {
    answer(StatusCode::OK, "application/json", body.to_string())
}

/// An error of RFC 6749, section 5.2.
pub(super) fn error(status: StatusCode, code: &str, description: &str) -> Answer {
    answer(status, "application/json", json!({"error": code, "error_description": description}).to_string())
}

pub(super) fn refusal(code: &str, description: &str) -> Answer {
    error(StatusCode::BAD_REQUEST, code, description)
}

pub(super) fn redirect(to: &Url) -> Answer {
    let Ok(location) = HeaderValue::from_str(to.as_str()) else {
        return refusal("invalid_request", "redirect_uri does not fit in a header");
    };
    let mut answer = answer(StatusCode::FOUND, "text/plain", String::new());
    answer.headers_mut().insert(header::LOCATION, location);
    answer
}
