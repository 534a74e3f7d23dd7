//! HTTP outside mutual TLS: to webhooks, external peers, a hosted authority and a sidecar's upstream.

mod mask;

use std::{
    error::Error as StdError,
    io, iter,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use reqwest::{Client, ClientBuilder, Url, redirect};
use weave_a2a::ErrorKind;

pub use self::mask::masked;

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

/// Whether `url` ends after its host and port.
pub fn is_origin(url: &Url) -> bool {
    url.path() == "/" && url.query().is_none() && url.fragment().is_none()
}

/// An IP address or `localhost`, and a port. No name is looked up, so none can turn out to be another interface.
pub fn listening_address(text: &str) -> Option<SocketAddr> {
    match text.strip_prefix("localhost:") {
        Some(port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
        None => text.parse().ok(),
    }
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
    let causes = iter::successors(Some(&error as &dyn StdError), |&cause| cause.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

/// What a request's error is to an [`HttpClient`](weave_a2a::HttpClient).
pub fn kind_of(error: &reqwest::Error) -> ErrorKind {
    match error.is_connect() {
        true if is_about_the_certificate(error) => ErrorKind::Untrusted,
        true => ErrorKind::Unreachable,
        false => ErrorKind::ConnectionLost,
    }
}

fn is_about_the_certificate(error: &(dyn StdError + 'static)) -> bool {
    // The `source` of an I/O error skips the error that it wraps.
    let mut causes = iter::successors(Some(error), |&cause| match cause.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => cause.source(),
    });
    causes.any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}
