//! The start of the device flow (RFC 8628), and the page on which a person finishes it.

use http::StatusCode;
use serde_json::json;

use super::{
    message::{Answer, Parameters, ok},
    page,
    state::{DEVICE_CODE_LIFETIME, Device, Outcome, SignedIn, State, letters, secret},
};

pub(super) const VERIFICATION_PATH: &str = "/activate";

pub(super) fn start(state: &State) -> Answer {
    let (device_code, user_code) = (secret(), letters::<8>());
    let shown = format!("{}-{}", &user_code[..4], &user_code[4..]);
    state.devices.insert(&device_code, Device { user_code, outcome: Outcome::Pending });
    let verification_uri = format!("{}{VERIFICATION_PATH}", state.url);
    ok(&json!({
        "device_code": device_code,
        "user_code": shown,
        "verification_uri": verification_uri,
        "verification_uri_complete": format!("{verification_uri}?user_code={shown}"),
        "expires_in": DEVICE_CODE_LIFETIME.as_secs(),
        "interval": 1,
    }))
}

pub(super) fn verify(state: &State, request: &Parameters) -> Answer {
    let Some(typed) = request.get("user_code") else {
        return page::code_form(StatusCode::OK, "Type the code that your terminal shows");
    };
    let typed = typed.to_ascii_uppercase().replace(['-', ' '], "");
    let waiting = state
        .devices
        .find(|_, device| device.user_code == typed && matches!(device.outcome, Outcome::Pending));
    let Some(mut device) = waiting else {
        return page::code_form(StatusCode::BAD_REQUEST, "No sign-in waits for that code");
    };
    if request.get("cancel").is_some() {
        device.outcome = Outcome::Refused;
        return page::notice(StatusCode::OK, "The sign-in is canceled");
    }
    let Some(person) = state.person_in(request) else {
        return page::picker(&state.people, request);
    };
    device.outcome = Outcome::Granted(SignedIn::now(person.clone()));
    page::notice(StatusCode::OK, &format!("You are signed in as {}", person.name))
}
