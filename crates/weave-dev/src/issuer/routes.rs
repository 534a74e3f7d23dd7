//! Checks a request, and finds what answers it.

use std::{
    error::Error,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use jsonwebtoken::jwk::PublicKeyUse;
use serde_json::json;
use tokio::time::timeout;

use super::{
    authorize::authorize,
    device, exchange,
    message::{Answer, Parameters, error, ok, refusal},
    state::{CLIENT_ID, State},
    token,
};

/// Of a query or a form.
const MAX_PARAMETER_BYTES: usize = 8 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

const ON_EVERY_ANSWER: [(&str, &str); 4] = [
    ("content-security-policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"),
    ("cache-control", "no-store"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

pub(super) async fn answer<B>(state: Arc<State>, request: Request<B>) -> Answer
where
    B: Body<Error: Into<Box<dyn Error + Send + Sync>>>,
{
    let mut answer = if !is_own_host(&state, &request) {
        error(StatusCode::FORBIDDEN, "invalid_request", "Host must be the issuer's address or localhost")
    } else if state.away.load(Ordering::Relaxed) {
        error(StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable", "the issuer is away")
    } else {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let authorization = request.headers().get(header::AUTHORIZATION).cloned();
        match parameters(request).await {
            Some(form)
                if method == Method::POST
                    && path == "/token"
                    && form.get("grant_type") == Some(exchange::GRANT) =>
            {
                exchange::exchange(&state, authorization.as_ref(), &form)
            }
            Some(parameters) => route(&state, &method, &path, &parameters),
            None => refusal("invalid_request", "the parameters are too long, or one is given twice"),
        }
    };
    for (name, value) in ON_EVERY_ANSWER {
        answer.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    answer
}

fn route(state: &State, method: &Method, path: &str, request: &Parameters) -> Answer {
    match (method, path) {
        (&Method::GET, "/.well-known/openid-configuration") => discovery(&state.url),
        (&Method::GET, "/keys") => keys(state),
        (&Method::GET | &Method::POST, "/authorize") => authorize(state, request),
        (&Method::GET | &Method::POST, device::VERIFICATION_PATH) => device::verify(state, request),
        (&Method::POST, "/token" | "/device" | "/revoke") if request.get("client_id") != Some(CLIENT_ID) => {
            refusal("invalid_client", &format!("client_id must be {CLIENT_ID}"))
        }
        (&Method::POST, "/token") => token::grant(state, request),
        (&Method::POST, "/device") => device::start(state),
        (&Method::POST, "/revoke") => token::revoke(state, request),
        _ => error(StatusCode::NOT_FOUND, "invalid_request", "see /.well-known/openid-configuration"),
    }
}

/// A web page that points its own name at loopback could otherwise read tokens.
fn is_own_host<B>(state: &State, request: &Request<B>) -> bool {
    let authority = request.uri().authority().map(|authority| authority.as_str());
    let headers =
        request.headers().get_all(header::HOST).iter().map(|host| host.to_str().unwrap_or_default());
    let localhost = format!("localhost:{}", state.address.port());
    let mut hosts = authority.into_iter().chain(headers).peekable();
    hosts.peek().is_some()
        && hosts.all(|host| host.parse() == Ok(state.address) || host.eq_ignore_ascii_case(&localhost))
}

async fn parameters<B>(request: Request<B>) -> Option<Parameters>
where
    B: Body<Error: Into<Box<dyn Error + Send + Sync>>>,
{
    if request.method() != Method::POST {
        let query = request.uri().query().unwrap_or_default();
        return (query.len() <= MAX_PARAMETER_BYTES).then(|| Parameters::parse(query.as_bytes()))?;
    }
    let body = Limited::new(request.into_body(), MAX_PARAMETER_BYTES).collect();
    Parameters::parse(&timeout(BODY_TIMEOUT, body).await.ok()?.ok()?.to_bytes())
}

fn discovery(url: &str) -> Answer {
    ok(&json!({
        "issuer": url,
        "jwks_uri": format!("{url}/keys"),
        "authorization_endpoint": format!("{url}/authorize"),
        "token_endpoint": format!("{url}/token"),
        "device_authorization_endpoint": format!("{url}/device"),
        "revocation_endpoint": format!("{url}/revoke"),
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token", token::DEVICE_GRANT, exchange::GRANT],
        "code_challenge_methods_supported": ["S256"],
        "scopes_supported": ["openid", "profile", "email"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["ES256"],
        "token_endpoint_auth_methods_supported": ["none", "client_secret_basic"],
        "authorization_response_iss_parameter_supported": true,
    }))
}

fn keys(state: &State) -> Answer {
    state.key_fetches.fetch_add(1, Ordering::Relaxed);
    let mut key = state.key.lock().public().clone();
    key.common.public_key_use = Some(PublicKeyUse::Signature);
    ok(&json!({"keys": [key]}))
}
