//! Keeps a sign-in's access token current.

use tokio::sync::Mutex;
use weave::gateway::{self, oauth};

use super::{GatewayUrl, Login, TokenFile};
use crate::failure::{Failure, Kind};

pub(super) struct Refresher {
    held: Mutex<Login>,
    /// A sign-in that has not been kept yet has none, and is not refreshed.
    file: Option<TokenFile>,
}

impl Refresher {
    pub(super) fn new(login: Login, file: Option<TokenFile>) -> Self {
        Self { held: Mutex::new(login), file }
    }

    pub(super) async fn login(&self) -> Login {
        self.held.lock().await.clone()
    }

    /// The token to send. It is the `refused` one only if no other is to be had.
    pub(super) async fn access_token(&self, refused: Option<&str>) -> Result<String, Failure> {
        let is_refused = |login: &Login| refused == Some(login.access_token.as_str());
        let is_good = |login: &Login| !login.is_due() && !is_refused(login);
        let mut held = self.held.lock().await;
        let Some(file) = self.file.as_ref().filter(|_| !is_good(&held)) else {
            return Ok(held.access_token.clone());
        };

        // Another command may have refreshed it, or signed out, since we read it.
        let mut locked = file.lock().await?;
        let kept = locked.login_mut(&held.gateway).ok_or_else(|| not_signed_in(&held.gateway))?;
        if !kept.is_of_same_person(&held) {
            let problem = format!("somebody else has signed in at {} since this command began", held.gateway);
            return Err(Failure::new(Kind::NoIdentity, problem).hint("`weave login --status` shows who"));
        }
        held.clone_from(kept);
        if let Some(token) = held.refresh_token.clone().filter(|_| !is_good(kept)) {
            match async { oauth::Client::discover(&held.issuer).await?.refresh(&token).await }.await {
                Ok(tokens) => {
                    *kept = held.refreshed(tokens);
                    held.clone_from(kept);
                    locked.save()?;
                }
                // The token serves to its end while the issuer is away.
                Err(error) if !error.is_refusal() && !held.has_expired() && !is_refused(&held) => {}
                Err(error) => return Err(not_refreshed(&held.gateway, &error)),
            }
        }
        Ok(held.access_token.clone())
    }
}

pub(super) fn not_signed_in(gateway: &GatewayUrl) -> Failure {
    sign_in_again(gateway, format!("you are not signed in at {gateway}"))
}

pub(super) fn sign_in_again(gateway: &GatewayUrl, problem: String) -> Failure {
    Failure::new(Kind::NoIdentity, problem).hint(format!("run `weave login {gateway}`"))
}

fn not_refreshed(gateway: &GatewayUrl, error: &gateway::Error) -> Failure {
    if error.is_refusal() {
        return sign_in_again(gateway, format!("your sign-in at {gateway} has ended")).because(error);
    }
    Failure::new(Kind::Unreachable, format!("cannot refresh your sign-in at {gateway}"))
        .because(error)
        .hint("you are still signed in; try again when the issuer is back")
}
