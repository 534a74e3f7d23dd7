//! Token exchange, after RFC 8693.

use std::sync::atomic::Ordering;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, StatusCode};
use serde_json::{Value, json};

use super::{
    message::{Answer, Parameters, error, ok, refusal},
    state::{ACCESS_TOKEN_TYPE, AUDIENCE, State, now, secret},
};

pub(super) const GRANT: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

/// As at Keycloak, the client must be the audience of the token that it brings. The new token expires with that one.
pub(super) fn exchange(state: &State, authorization: Option<&HeaderValue>, request: &Parameters) -> Answer {
    let expected =
        format!("Basic {}", BASE64_STANDARD.encode(format!("{AUDIENCE}:{}", state.exchange_secret)));
    if authorization
        .is_none_or(|given| verify_slices_are_equal(given.as_bytes(), expected.as_bytes()).is_err())
    {
        return error(StatusCode::UNAUTHORIZED, "invalid_client", "the client or its secret is wrong");
    }
    let is_access_token = |name| request.get(name).is_none_or(|kind| kind == ACCESS_TOKEN);
    if request.get("subject_token_type") != Some(ACCESS_TOKEN) || !is_access_token("requested_token_type") {
        return refusal("invalid_request", "only access tokens are exchanged");
    }
    let Some(audience) = request.get("audience") else {
        return refusal("invalid_target", "audience is missing");
    };
    let key = state.key.lock();
    let Some(mut claims) =
        request.get("subject_token").and_then(|token| key.verify::<Value>(token, AUDIENCE))
    else {
        return refusal("invalid_request", "the subject token is not valid");
    };
    claims["aud"] = request.get("resource").unwrap_or(audience).into();
    claims["scope"] = request.get("scope").unwrap_or_default().into();
    (claims["client_id"], claims["jti"]) = (AUDIENCE.into(), secret().into());
    let Ok(access_token) = key.sign_claims(ACCESS_TOKEN_TYPE, &claims) else {
        return error(StatusCode::INTERNAL_SERVER_ERROR, "server_error", "a token could not be signed");
    };
    state.exchanges.fetch_add(1, Ordering::Relaxed);
    ok(&json!({
        "token_type": "Bearer",
        "issued_token_type": ACCESS_TOKEN,
        "access_token": access_token,
        "expires_in": claims["exp"].as_i64().map(|expiry| (expiry - now()).max(0)),
    }))
}
