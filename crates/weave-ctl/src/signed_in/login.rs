//! What is kept of one sign-in.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use weave::{
    User,
    a2a::Timestamp,
    gateway::oauth::{SignIn, Tokens},
};

use super::GatewayUrl;

/// A token is replaced this long before it ends, or halfway through a shorter life.
const MARGIN_MILLIS: i64 = 30_000;

/// It holds tokens, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) gateway: GatewayUrl,
    /// Kept, so that the gateway cannot later send the refresh token to another issuer.
    pub(crate) issuer: SignIn,
    pub(super) access_token: String,
    pub(crate) refresh_token: Option<String>,
    /// By our own clock, in milliseconds since 1970.
    received_at: i64,
    /// In seconds.
    expires_in: Option<u64>,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    email: Option<String>,
    name: Option<String>,
    auth_time: Option<i64>,
}

impl Login {
    pub(crate) fn new(gateway: GatewayUrl, issuer: SignIn, tokens: Tokens) -> Self {
        let Tokens { access_token, refresh_token, expires_in, .. } = tokens;
        let received_at = Timestamp::now().unix_millis();
        Self { gateway, issuer, access_token, refresh_token, received_at, expires_in }
    }

    /// Whom the token names. No signature is checked, so nothing may be granted by it.
    pub(crate) fn user(&self) -> Option<User> {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(self.access_token.split('.').nth(1)?).ok()?;
        let Claims { sub, email, name, auth_time } = serde_json::from_slice(&claims).ok()?;
        let user = User::new(self.issuer.issuer.as_str(), sub).ok()?;
        Some(user.with_email(email).with_name(name).with_auth_time(auth_time))
    }

    /// An issuer that does not rotate refresh tokens sends no new one.
    pub(super) fn refreshed(&self, mut tokens: Tokens) -> Self {
        tokens.refresh_token = tokens.refresh_token.or_else(|| self.refresh_token.clone());
        Self::new(self.gateway.clone(), self.issuer.clone(), tokens)
    }

    pub(super) fn is_of_same_person(&self, other: &Self) -> bool {
        self.user().map(|user| user.id().clone()) == other.user().map(|user| user.id().clone())
    }

    pub(super) fn is_due(&self) -> bool {
        self.lifetime().is_some_and(|lifetime| self.age() >= lifetime - MARGIN_MILLIS.min(lifetime / 2))
    }

    pub(super) fn has_expired(&self) -> bool {
        self.lifetime().is_some_and(|lifetime| self.age() >= lifetime)
    }

    fn lifetime(&self) -> Option<i64> {
        self.expires_in?.checked_mul(1000)?.try_into().ok()
    }

    fn age(&self) -> i64 {
        Timestamp::now().unix_millis().saturating_sub(self.received_at)
    }
}
