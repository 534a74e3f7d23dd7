//! Reaching agents through a gateway, as a person who has signed in.

mod address;
mod bearer;
mod file;
mod login;
mod refresh;

use std::sync::Arc;

use serde::Deserialize;
use weave::a2a::{Binding, Client, Remote, RemoteSettings};

pub(crate) use self::{address::GatewayUrl, file::TokenFile, login::Login};
use self::{
    bearer::{Bearer, TARGET_HINT, ToAgent},
    refresh::{Refresher, not_signed_in},
};
use crate::failure::{Failure, Kind};

/// A gateway, and a sign-in there.
pub(crate) struct SignedIn(Arc<Bearer>);

/// Where requests wait for the person's approval.
#[derive(Deserialize)]
pub(crate) struct Inbox {
    pub(crate) agents: Vec<Peer>,
    /// How many agents gave the gateway no answer.
    #[serde(default)]
    pub(crate) unanswered: usize,
}

#[derive(Deserialize)]
pub(crate) struct Peer {
    pub(crate) name: String,
}

impl SignedIn {
    pub(crate) fn at(gateway: GatewayUrl) -> Result<Self, Failure> {
        let file = TokenFile::require()?;
        let login = file.login(&gateway)?.ok_or_else(|| not_signed_in(&gateway))?;
        Ok(Self(Bearer::new(gateway, Refresher::new(login, Some(file)))?.into()))
    }

    /// For trying a sign-in before it is kept.
    pub(crate) fn with(login: Login) -> Result<Self, Failure> {
        Ok(Self(Bearer::new(login.gateway.clone(), Refresher::new(login, None))?.into()))
    }

    pub(crate) async fn login(&self) -> Login {
        self.0.refresher.login().await
    }

    pub(crate) async fn inbox(&self) -> Result<Inbox, Failure> {
        Ok(self.0.get("/_inbox").await?)
    }

    /// `target` is the gateway's name for an agent.
    pub(crate) fn client(&self, target: &str, binding: Option<Binding>) -> Result<Client, Failure> {
        let is_plain = target.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_plain || matches!(target, "" | "." | "..") {
            return Err(Failure::new(Kind::Usage, format!("a gateway cannot be asked for {target:?}"))
                .hint(TARGET_HINT));
        }
        let settings = binding.into_iter().fold(RemoteSettings::default(), RemoteSettings::binding);
        Ok(Client::new(Remote::new(ToAgent { bearer: self.0.clone(), name: target.to_owned() }, settings)))
    }
}
