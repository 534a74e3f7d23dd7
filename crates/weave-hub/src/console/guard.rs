//! Whoever gets past here acts as the operator.
//!
//! The token keeps out other programs and users on this machine. It travels in a header and never in a
//! cookie, which a browser would also send to every other port of the host. A web page that reaches for
//! loopback gives itself away by `Origin` or `Sec-Fetch-Site`, or, when it has pointed its own name there,
//! by `Host`.

use std::{io, net::SocketAddr};

use aws_lc_rs::{constant_time::verify_slices_are_equal, rand};
use axum::{
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::problem::Problem;

type Request = axum::http::Request<hyper::body::Incoming>;

const DEFAULT_PORT: u16 = 80;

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

    /// The answer to a request that is not let in. Only the page's own files, which hold no data, go without the token.
    pub(super) fn refusal(&self, request: &Request) -> Option<Response> {
        if let Err(reason) = self.check_place(request) {
            return Some(Problem::new(StatusCode::FORBIDDEN, reason).into_response());
        }
        let problem = || Problem::new(StatusCode::UNAUTHORIZED, "open the URL that the console printed");
        let is_let_in = super::assets::has(request.uri().path()) || self.has_token(request);
        (!is_let_in).then(|| ([("www-authenticate", "Bearer")], problem()).into_response())
    }
}

/// One that is not text counts as empty, and so matches nothing.
fn values<'a>(request: &'a Request, name: &'static str) -> impl Iterator<Item = &'a str> {
    request.headers().get_all(name).iter().map(|value| value.to_str().unwrap_or_default())
}
