//! Turns a grant into tokens, and takes a refresh token back.

use std::sync::atomic::Ordering;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::StatusCode;
use serde_json::json;

use super::{
    message::{Answer, Parameters, error, ok, refusal},
    state::{ACCESS_TOKEN_TYPE, Outcome, SignedIn, State, secret},
};

pub(super) const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";

pub(super) fn grant(state: &State, request: &Parameters) -> Answer {
    let given = |name| request.get(name).unwrap_or_default();
    match given("grant_type") {
        "authorization_code" => {
            let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, given("code_verifier").as_bytes()));
            match state.codes.take(given("code")) {
                Some(code) if code.challenge == challenge && code.redirect_uri == given("redirect_uri") => {
                    issue(state, code.signed_in, code.nonce)
                }
                Some(_) => refusal("invalid_grant", "the code has another code_verifier or redirect_uri"),
                None => refusal("invalid_grant", "the code is unknown, used or expired"),
            }
        }
        "refresh_token" => match state.refresh_tokens.take(given("refresh_token")) {
            Some(signed_in) => issue(state, signed_in, None),
            None => refusal("invalid_grant", "the refresh token is unknown, used, revoked or expired"),
        },
        DEVICE_GRANT => poll(state, given("device_code")),
        _ => refusal("unsupported_grant_type", "the discovery document lists the grant types"),
    }
}

/// An access token cannot be taken back, since whoever checks one does not ask the issuer.
pub(super) fn revoke(state: &State, request: &Parameters) -> Answer {
    let Some(token) = request.get("token") else { return refusal("invalid_request", "token is missing") };
    state.refresh_tokens.take(token);
    ok(&json!({}))
}

fn poll(state: &State, device_code: &str) -> Answer {
    let is_pending = state
        .devices
        .find(|code, device| code == device_code && matches!(device.outcome, Outcome::Pending))
        .is_some();
    if is_pending {
        return refusal("authorization_pending", "nobody has signed in yet");
    }
    match state.devices.take(device_code).map(|device| device.outcome) {
        Some(Outcome::Granted(signed_in)) => issue(state, signed_in, None),
        Some(_) => refusal("access_denied", "the sign-in was canceled"),
        None => refusal("expired_token", "the device code is unknown, used or expired"),
    }
}

fn issue(state: &State, signed_in: SignedIn, nonce: Option<String>) -> Answer {
    let key = state.key.lock();
    let access_token = key.sign_claims(ACCESS_TOKEN_TYPE, &state.access_claims(&signed_in));
    let id_token = key.sign_claims("JWT", &state.id_claims(&signed_in, nonce));
    let (Ok(access_token), Ok(id_token)) = (access_token, id_token) else {
        return error(StatusCode::INTERNAL_SERVER_ERROR, "server_error", "a token could not be signed");
    };
    let refresh_token = secret();
    state.refresh_tokens.insert(&refresh_token, signed_in);
    ok(&json!({
        "token_type": "Bearer",
        "access_token": access_token,
        "id_token": id_token,
        "refresh_token": refresh_token,
        "expires_in": state.token_seconds.load(Ordering::Relaxed),
    }))
}
