//! The console's cookies. No script can read them, and no other site's request carries them unless it opens a page.

use std::time::Duration;

use http::{
    HeaderMap, HeaderValue, Response,
    header::{COOKIE, SET_COOKIE},
};
use weave_a2a::Body;

pub(super) const SESSION: &str = "session";

pub(super) struct Cookies {
    prefix: String,
    attributes: &'static str,
}

impl Cookies {
    /// With `__Host-`, a neighbouring subdomain cannot plant a session. It needs TLS, and the whole host as its path.
    pub(super) fn at(origin: &str) -> Self {
        // A browser shares cookies among a host's ports.
        let port = origin.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
        let name = port.map_or("weave-".into(), |port| format!("weave-{port}-"));
        match origin.starts_with("https:") {
            true => Self { prefix: format!("__Host-{name}"), attributes: "Path=/; Secure" },
            false => Self { prefix: name, attributes: "Path=/_console/" },
        }
    }

    pub(super) fn session<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        self.get(headers, SESSION)
    }

    pub(super) fn get<'a>(&self, headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
        // Another program's cookie on this host need not be text.
        let pairs = headers.get_all(COOKIE).iter().flat_map(|all| all.as_bytes().split(|byte| *byte == b';'));
        let mut pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
        pairs.find(|(key, _)| key.strip_prefix(&self.prefix) == Some(name)).map(|(_, value)| value)
    }

    /// `name` and `value` are base64url. With no `lifetime` the cookie ends with the browser.
    pub(super) fn set(
        &self,
        response: &mut Response<Body>,
        name: &str,
        value: &str,
        lifetime: Option<Duration>,
    ) {
        let Self { prefix, attributes } = self;
        let age = lifetime.map(|time| format!("; Max-Age={}", time.as_secs())).unwrap_or_default();
        let cookie = format!("{prefix}{name}={value}; {attributes}; HttpOnly; SameSite=Lax{age}");
        if let Ok(mut cookie) = HeaderValue::try_from(cookie) {
            cookie.set_sensitive(true);
            response.headers_mut().append(SET_COOKIE, cookie);
        }
    }

    pub(super) fn remove(&self, response: &mut Response<Body>, name: &str) {
        self.set(response, name, "", Some(Duration::ZERO));
    }
}
