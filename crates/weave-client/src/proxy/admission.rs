//! Keeps web pages from borrowing the identity.
//!
//! A browser reaches loopback for any page. It gives a page away by `Origin` or `Sec-Fetch-Site`, or, when
//! the page has pointed its own name at loopback, by `Host`.

use std::net::{Ipv4Addr, Ipv6Addr};

use http::{
    Request,
    header::{HOST, ORIGIN},
};

const DEFAULT_PORT: u16 = 80;

/// The name by which a client reached the proxy, known to be the proxy's own.
#[derive(Clone)]
pub struct OwnHost(String);

impl OwnHost {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// Admits a request to the proxy on `port`, which a Unix socket lacks, or says why not.
pub(super) fn admit<B>(request: &Request<B>, port: Option<u16>) -> Result<OwnHost, &'static str> {
    let values =
        |name| request.headers().get_all(name).iter().map(|value| value.to_str().unwrap_or_default());

    let authority = request.uri().authority().map(|authority| authority.as_str());
    let mut hosts = authority.into_iter().chain(values(HOST.as_str()));
    let host = hosts
        .next()
        .filter(|host| is_own(host, port) && hosts.all(|other| other.eq_ignore_ascii_case(host)))
        .ok_or("Host must be a loopback name or address, with the proxy's port")?;

    let own_origin = format!("http://{host}");
    if !values(ORIGIN.as_str()).all(|origin| origin.eq_ignore_ascii_case(&own_origin)) {
        return Err("the proxy takes no request from another origin");
    }
    // `same-site` is a page on another local port, and `none` is an address that the user typed.
    if !values("sec-fetch-site").all(|site| matches!(site, "same-origin" | "none")) {
        return Err("the proxy takes no request from another site");
    }
    Ok(OwnHost(host.to_ascii_lowercase()))
}

fn is_own(host: &str, port: Option<u16>) -> bool {
    let port = port.unwrap_or(DEFAULT_PORT);
    host.strip_suffix(&format!(":{port}")).or((port == DEFAULT_PORT).then_some(host)).is_some_and(is_loopback)
}

fn is_loopback(name: &str) -> bool {
    match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse().is_ok_and(|address: Ipv6Addr| address.is_loopback()),
        None => {
            name.eq_ignore_ascii_case("localhost")
                || name.parse().is_ok_and(|address: Ipv4Addr| address.is_loopback())
        }
    }
}
