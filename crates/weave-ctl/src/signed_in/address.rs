//! Where a gateway is.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use url::Url;
use weave::client::plain_http;

/// The origin of a gateway, to which a token can go without anybody on the network reading it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct GatewayUrl(Url);

impl GatewayUrl {
    /// Only the path and the query are set. Joining URLs would let `//host` change the origin.
    pub(super) fn at(&self, path: &str, query: Option<&str>) -> Url {
        let mut url = self.0.clone();
        url.set_path(path);
        url.set_query(query);
        url
    }

    pub(super) fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub(super) fn is_on_loopback(&self) -> bool {
        plain_http::loopback_of(&self.0).is_some()
    }
}

impl FromStr for GatewayUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(plain_http::is_private).ok_or(
            "a gateway's URL starts with https://, or with http:// on loopback, and holds no password",
        )?;
        if !plain_http::is_origin(&url) {
            return Err("a gateway's URL has no path, as in https://agents.example.org");
        }
        Ok(Self(url))
    }
}

impl TryFrom<String> for GatewayUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<GatewayUrl> for String {
    fn from(url: GatewayUrl) -> Self {
        url.to_string()
    }
}

impl fmt::Display for GatewayUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}
