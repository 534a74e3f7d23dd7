//! HTTP outside mutual TLS: to webhooks, external peers, a hosted authority and a sidecar's upstream.

use std::net::{IpAddr, Ipv4Addr};

use reqwest::{Client, ClientBuilder, Url, redirect};

/// A client that goes only where it is sent. A proxy or a redirect would choose the address in our place.
pub(crate) fn client(is_https: bool) -> ClientBuilder {
    let builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
    // Loading the system's roots fails in an image that has none.
    if is_https { builder } else { builder.tls_certs_only([]) }
}

/// Whether nobody on the network can read a request to `url`, and it holds no password.
pub(crate) fn is_private(url: &Url) -> bool {
    let is_unexposed = url.scheme() == "https" || url.scheme() == "http" && loopback_of(url).is_some();
    is_unexposed && url.username().is_empty() && url.password().is_none()
}

pub(crate) fn loopback_of(url: &Url) -> Option<IpAddr> {
    match url.host_str()? {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        host => host.trim_matches(['[', ']']).parse().ok().filter(IpAddr::is_loopback),
    }
}
