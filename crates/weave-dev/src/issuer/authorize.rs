//! The browser's half of the authorization code flow.

use http::StatusCode;
use url::{Host, Url};

use super::{
    message::{Answer, Parameters, redirect},
    page,
    state::{CLIENT_ID, Code, SignedIn, State, secret},
};

pub(super) fn authorize(state: &State, request: &Parameters) -> Answer {
    // An error goes back to the client only once the client and its address are known to be good.
    if request.get("client_id") != Some(CLIENT_ID) {
        return page::notice(StatusCode::BAD_REQUEST, &format!("The client_id must be {CLIENT_ID}"));
    }
    let redirect_uri = request.get("redirect_uri").unwrap_or_default();
    let Some(client) = Url::parse(redirect_uri).ok().filter(is_on_loopback) else {
        return page::notice(StatusCode::BAD_REQUEST, "The redirect_uri must be a web address on loopback");
    };
    let send_back = |name: &str, value: &str| {
        let mut client = client.clone();
        client
            .query_pairs_mut()
            .append_pair(name, value)
            .append_pair("iss", &state.url)
            .extend_pairs(request.get("state").map(|given| ("state", given)));
        redirect(&client)
    };

    if request.get("response_type") != Some("code") {
        return send_back("error", "unsupported_response_type");
    }
    let (Some(challenge), Some("S256")) =
        (request.get("code_challenge"), request.get("code_challenge_method"))
    else {
        return send_back("error", "invalid_request");
    };
    if request.get("cancel").is_some() {
        return send_back("error", "access_denied");
    }
    let Some(person) = state.person_in(request) else {
        return page::picker(&state.people, request);
    };
    let grant = Code {
        signed_in: SignedIn::now(person.clone()),
        redirect_uri: redirect_uri.to_owned(),
        challenge: challenge.to_owned(),
        nonce: request.get("nonce").map(str::to_owned),
    };
    let code = secret();
    state.codes.insert(&code, grant);
    send_back("code", &code)
}

fn is_on_loopback(url: &Url) -> bool {
    let is_local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    };
    is_local && matches!(url.scheme(), "http" | "https") && url.fragment().is_none()
}
