//! Whoever gets past here acts as the operator.
//!
//! The token keeps out other programs and users on this machine. It travels in a header and never in a
//! cookie, which a browser would also send to every other port of the host. A web page that reaches for
//! loopback gives itself away by `Origin` or `Sec-Fetch-Site`, or, when it has pointed its own name there,
//! by `Host`.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use aws_lc_rs::{constant_time::verify_slices_are_equal, rand};
use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use tokio::time::timeout;

use super::problem::Problem;

/// From a request's headers to its answer, so also how long its body may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
const DEFAULT_PORT: u16 = 80;

/// With no trusted type allowed, even our own script cannot turn a string into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const ON_EVERY_RESPONSE: [(&str, &str); 7] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cache-control", "no-store"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// Has no `Debug`, since it holds the token.
pub(super) struct Admission {
    address: SocketAddr,
    token: String,
}

impl Admission {
    pub(super) fn new(address: SocketAddr) -> io::Result<Self> {
        let mut secret = [0; 32];
        rand::fill(&mut secret).map_err(|_| io::Error::other("the system gives no random bytes"))?;
        Ok(Self { address, token: BASE64_URL_SAFE_NO_PAD.encode(secret) })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// A browser sends a fragment to nobody, so the token reaches no log and no `Referer`.
    pub(super) fn url(&self) -> String {
        format!("http://{}/#token={}", self.address, self.token)
    }

    fn check_place(&self, request: &Request) -> Result<(), &'static str> {
        let authority = request.uri().authority().map(|authority| authority.as_str());
        let mut hosts = authority.into_iter().chain(values(request, "host"));
        let host = hosts
            .next()
            .filter(|host| self.is_own(host) && hosts.all(|other| other.eq_ignore_ascii_case(host)))
            .ok_or("Host must be the console's address or localhost, with the console's port")?;

        let own_origin = format!("http://{host}");
        if !values(request, "origin").all(|origin| origin.eq_ignore_ascii_case(&own_origin)) {
            return Err("the console takes no request from another origin");
        }
        // A link to the console may be anywhere, such as in a terminal that is itself a web page.
        let follows_link =
            request.method() == Method::GET && values(request, "sec-fetch-dest").eq(["document"]);
        // `same-site` is a page on another local port.
        let is_own_site =
            values(request, "sec-fetch-site").all(|site| matches!(site, "same-origin" | "none"));
        if follows_link || is_own_site {
            Ok(())
        } else {
            Err("the console takes no request from another site")
        }
    }

    fn is_own(&self, host: &str) -> bool {
        let port = self.address.port();
        let with_port = match port == DEFAULT_PORT && !host.ends_with(":80") {
            true => format!("{host}:{port}"),
            false => host.to_owned(),
        };
        with_port.parse() == Ok(self.address) || with_port.eq_ignore_ascii_case(&format!("localhost:{port}"))
    }

    fn has_token(&self, request: &Request) -> bool {
        let given = values(request, "authorization").next().and_then(|value| value.strip_prefix("Bearer "));
        given.is_some_and(|given| verify_slices_are_equal(given.as_bytes(), self.token.as_bytes()).is_ok())
    }
}

/// Stands before every route. Only the page's own files, which hold no data, go without the token.
pub(super) async fn admit(State(guard): State<Arc<Admission>>, request: Request, next: Next) -> Response {
    let mut response = if let Err(reason) = guard.check_place(&request) {
        Problem::new(StatusCode::FORBIDDEN, reason).into_response()
    } else if !super::assets::has(request.uri().path()) && !guard.has_token(&request) {
        let problem = Problem::new(StatusCode::UNAUTHORIZED, "open the URL that the console printed");
        ([("www-authenticate", "Bearer")], problem).into_response()
    } else {
        let answer = timeout(REQUEST_TIMEOUT, next.run(request)).await;
        answer.unwrap_or_else(|_| Problem::timed_out().into_response())
    };
    for (name, value) in ON_EVERY_RESPONSE {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// One that is not text counts as empty, and so matches nothing.
fn values<'a>(request: &'a Request, name: &'static str) -> impl Iterator<Item = &'a str> {
    request.headers().get_all(name).iter().map(|value| value.to_str().unwrap_or_default())
}
