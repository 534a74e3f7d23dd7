//! `ExchangeToken`, with which an agent asks a gateway for a person's token at an outside service.

use std::{fmt, sync::Arc};

use http::HeaderValue;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::Timestamp;
use weave_guard::jws;

/// The method. Policy sees the audience as its `action`.
pub const EXCHANGE_TOKEN: &str = "ExchangeToken";

/// The metadata on the error of a gateway that holds no token of the chain's sign-in.
pub const PERSON_AWAY: (&str, &str) = ("person", "away");

/// The method's parameters.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExchangeToken {
    /// The service, as the gateway lists it.
    pub audience: String,
    /// The task's chain, with a last link for the [digest](Self::digest) of this request.
    pub chain: Value,
}

/// The method's result.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExchangedToken {
    /// A bearer token for that audience.
    pub access_token: String,
    /// When it may no longer be used.
    pub expires_at: Timestamp,
}

/// A person's bearer token for one outside service. It cannot be serialized, so no journal can take it by mistake.
#[derive(Clone)]
pub struct PersonToken {
    secret: Arc<str>,
    authorization: HeaderValue,
    expires_at: Timestamp,
}

impl ExchangeToken {
    /// Binds a link to a request for `audience`. That of a send is made of JSON, so neither can pass for the other.
    pub fn digest(audience: &str) -> String {
        jws::digest(format!("{EXCHANGE_TOKEN} {audience}").as_bytes())
    }

    /// Why `audience` cannot name a service, if it cannot.
    pub fn check_audience(audience: &str) -> Result<(), &'static str> {
        match (1..=256).contains(&audience.len()) && audience.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(()),
            false => Err("must be 1 to 256 printable ASCII characters, with no space"),
        }
    }
}

impl PersonToken {
    /// `None` if it does not fit in a header.
    pub(crate) fn new(secret: String, expires_at: Timestamp) -> Option<Self> {
        let mut authorization = HeaderValue::try_from(format!("Bearer {secret}")).ok()?;
        authorization.set_sensitive(true);
        Some(Self { secret: secret.into(), authorization, expires_at })
    }

    /// The token itself. Send it to its service and nowhere else.
    pub fn secret(&self) -> &str {
        &self.secret
    }

    /// The token as the value of `Authorization`.
    pub fn authorization(&self) -> &HeaderValue {
        &self.authorization
    }

    /// When it expires, or the chain that it was given for does.
    pub fn expires_at(&self) -> Timestamp {
        self.expires_at
    }
}

impl fmt::Debug for ExchangeToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExchangeToken").field("audience", &self.audience).finish_non_exhaustive()
    }
}

impl fmt::Debug for ExchangedToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExchangedToken").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}

impl fmt::Debug for PersonToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PersonToken").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}
