//! The device flow of RFC 8628, for a machine with no browser.

use std::{fmt, time::Duration};

use serde::Deserialize;
use tokio::time::{sleep, timeout};

use super::{Client, Tokens};
use crate::Error;

const GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
/// The pause between two polls if the issuer names none, and what it grows by when the issuer asks.
const PAUSE_SECONDS: u32 = 5;

/// A sign-in that the person finishes on another device. Its text is the issuer's.
#[derive(Clone, Deserialize)]
#[non_exhaustive]
pub struct DeviceCode {
    /// What they type there.
    pub user_code: String,
    /// The page to open.
    #[serde(alias = "verification_url")]
    pub verification_uri: String,
    /// That page with the code filled in.
    pub verification_uri_complete: Option<String>,
    device_code: String,
    expires_in: u32,
    interval: Option<u32>,
    #[serde(skip)]
    verifier: String,
}

impl Client {
    /// Begins a sign-in by device code.
    pub async fn device_code(&self) -> Result<DeviceCode, Error> {
        // Keycloak wants PKCE here too, of a client that must use it in a browser. Other issuers ignore it.
        let (scope, verifier) = (self.sign_in.scopes.join(" "), super::random_text()?);
        let challenge = super::challenge_of(&verifier);
        let mut form =
            vec![("scope", &*scope), ("code_challenge", &challenge), ("code_challenge_method", "S256")];
        form.extend(self.sign_in.parameters.iter().map(|(name, value)| (&**name, &**value)));
        let endpoint = &self.endpoints.device_authorization_endpoint;
        Ok(DeviceCode { verifier, ..self.post("device_authorization_endpoint", endpoint, &form).await? })
    }

    /// Waits until the person has signed in or refused, or the code has expired.
    pub async fn await_device(&self, code: &DeviceCode) -> Result<Tokens, Error> {
        let (mut pause, mut outage) = (code.interval.unwrap_or(PAUSE_SECONDS).max(1), None);
        let proof = [("device_code", &*code.device_code), ("code_verifier", &code.verifier)];
        let polling = async {
            loop {
                sleep(Duration::from_secs(pause.into())).await;
                outage = match self.grant(GRANT, &proof).await {
                    Err(Error::Refused { code, .. }) if code == "authorization_pending" => None,
                    Err(Error::Refused { code, .. }) if code == "slow_down" => {
                        pause = pause.saturating_add(PAUSE_SECONDS);
                        None
                    }
                    Err(error @ Error::Unavailable(_)) => Some(error),
                    outcome => return outcome,
                };
            }
        };
        let outcome = timeout(Duration::from_secs(code.expires_in.into()), polling).await;
        let expired = || Error::refused("expired_token", "nobody signed in before the code expired");
        outcome.unwrap_or_else(|_| Err(outage.unwrap_or_else(expired)))
    }
}

impl fmt::Debug for DeviceCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceCode").field("user_code", &self.user_code).finish_non_exhaustive()
    }
}
