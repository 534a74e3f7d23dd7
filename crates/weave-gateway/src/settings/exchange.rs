//! The outside services for which an issuer's tokens are exchanged.

use std::collections::BTreeMap;

use reqwest::Url;
use weave_client::exchange::ExchangeToken;
use weave_guard::SecretSource;

use super::{GatewaySettings, IssuerSettings};
use crate::Error;

/// How the gateway exchanges people's tokens at their issuer, after RFC 8693.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ExchangeSettings {
    /// The confidential client that asks. Keycloak wants it in the `aud` of people's tokens.
    pub client_id: String,
    /// Its secret.
    pub client_secret: SecretSource,
    /// The services, each under the `audience` that the issuer knows it by.
    pub audiences: BTreeMap<String, AudienceSettings>,
}

/// What is asked for beside an audience. An agent has no say in it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct AudienceSettings {
    /// The token's scopes. With none, the issuer chooses.
    pub scopes: Vec<String>,
    /// The service's URI, for an issuer that wants a `resource`.
    pub resource: Option<String>,
}

impl ExchangeSettings {
    /// A client with no audiences yet.
    pub fn new(client_id: impl Into<String>, client_secret: SecretSource) -> Self {
        Self { client_id: client_id.into(), client_secret, audiences: BTreeMap::new() }
    }
}

impl AudienceSettings {
    /// What a token for `audience` may have in `aud`.
    pub(crate) fn names<'a>(&'a self, audience: &'a str) -> impl Iterator<Item = &'a str> {
        [audience].into_iter().chain(self.resource.as_deref())
    }

    fn check(&self) -> Result<(), &'static str> {
        let is_word = |scope: &String| !scope.is_empty() && scope.bytes().all(|byte| byte.is_ascii_graphic());
        let is_uri = |text: &String| Url::parse(text).is_ok_and(|url| url.fragment().is_none());
        if !self.scopes.iter().all(is_word) {
            Err("must list each of its `scopes` apart, with no space in it")
        } else if !self.resource.iter().all(is_uri) {
            Err("must have as its `resource` an absolute URI with no fragment")
        } else {
            Ok(())
        }
    }
}

impl GatewaySettings {
    pub(super) fn check_exchanges(&self) -> Result<(), Error> {
        for issuer in &self.issuers {
            issuer.exchange.iter().try_for_each(|exchange| self.check_exchange(issuer, exchange))?;
        }
        match (self.issuers.iter().any(|issuer| issuer.exchange.is_some()), &self.sealing_key) {
            (true, None) => {
                Err(Error::setting("sealing_key", "is required to keep tokens for an `exchange`"))
            }
            (false, Some(_)) => {
                Err(Error::setting("sealing_key", "has no use unless an issuer has an `exchange`"))
            }
            _ => Ok(()),
        }
    }

    fn check_exchange(&self, issuer: &IssuerSettings, exchange: &ExchangeSettings) -> Result<(), Error> {
        if exchange.client_id.trim().is_empty() {
            return Err(issuer.wrong("exchange.client_id", "must not be empty"));
        }
        if exchange.audiences.is_empty() {
            return Err(issuer.wrong("exchange.audiences", "must name at least one"));
        }
        for (audience, settings) in &exchange.audiences {
            let wrong =
                |problem| issuer.wrong("exchange.audiences", format!("has {audience:?}, which {problem}"));
            ExchangeToken::check_audience(audience).and_then(|()| settings.check()).map_err(wrong)?;
            if settings.names(audience).any(|name| self.issuers.iter().any(|it| it.audience == name)) {
                return Err(wrong("is the gateway's own, so an agent could sign in with its token"));
            }
        }
        Ok(())
    }
}
