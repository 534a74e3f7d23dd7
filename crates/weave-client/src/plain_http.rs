//! HTTP outside mutual TLS: to webhooks, external peers, a hosted authority and a sidecar's upstream.

use std::net::{IpAddr, Ipv4Addr};

use reqwest::{Client, ClientBuilder, Url, redirect};

/// A client that goes only where it is sent. A proxy or a redirect would choose the address in our place.
pub fn client(is_https: bool) -> ClientBuilder {
    let builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
    // Loading the system's roots fails in an image that has none.
    if is_https { builder } else { builder.tls_certs_only([]) }
}

/// Whether nobody on the network can read a request to `url`, and it holds no password.
pub fn is_private(url: &Url) -> bool {
    let is_unexposed = url.scheme() == "https" || url.scheme() == "http" && loopback_of(url).is_some();
    is_unexposed && url.username().is_empty() && url.password().is_none()
}

/// The address of a URL's host, if that is on loopback.
pub fn loopback_of(url: &Url) -> Option<IpAddr> {
    match url.host_str()? {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        host => host.trim_matches(['[', ']']).parse().ok().filter(IpAddr::is_loopback),
    }
}

/// A request's error with its causes. The URL is left out, since its path or query may be a secret.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&cause| cause.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}
