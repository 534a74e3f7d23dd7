//! The gateway's own answers.

use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde_json::Value;
use weave_a2a::Body;
use weave_client::proxy;

use crate::token::Refusal;

pub(crate) fn json(status: StatusCode, value: &Value) -> Response<Body> {
    with_text(status, "application/json", value.to_string())
}

pub(crate) fn with_text(status: StatusCode, media_type: &'static str, text: String) -> Response<Body> {
    let mut response = Response::new(Body::new(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

impl Refusal {
    pub(crate) fn status(self) -> StatusCode {
        match self {
            Self::Missing | Self::Invalid(_) => StatusCode::UNAUTHORIZED,
            Self::IssuerAway => StatusCode::SERVICE_UNAVAILABLE,
            Self::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        }
    }

    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Missing => "sign in, and send the access token as `Authorization: Bearer TOKEN`",
            Self::Invalid(reason) => reason,
            Self::IssuerAway => "the token cannot be checked, since its issuer does not answer",
            Self::RateLimited => "too many new tokens have come in; try again",
        }
    }

    /// The answer, with the challenge of RFC 6750. `challenge` has its parameters that say how to sign in.
    pub(crate) fn answer(self, challenge: &str) -> Response<Body> {
        let (name, header, value) = match self {
            Self::Missing => ("UNAUTHENTICATED", WWW_AUTHENTICATE, format!("Bearer {challenge}")),
            Self::Invalid(reason) => (
                "UNAUTHENTICATED",
                WWW_AUTHENTICATE,
                format!(r#"Bearer error="invalid_token", error_description="{reason}", {challenge}"#),
            ),
            Self::IssuerAway => ("UNAVAILABLE", RETRY_AFTER, "5".into()),
            Self::RateLimited => ("RESOURCE_EXHAUSTED", RETRY_AFTER, "1".into()),
        };
        let mut response = proxy::refusal(self.status(), name, self.reason());
        response.headers_mut().extend(HeaderValue::try_from(value).map(|value| (header, value)));
        response
    }
}
