//! One issuer, and the task that keeps its keys current.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jsonwebtoken::Algorithm;
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use super::{
    Refusal,
    keys::{Key, Keys, Published},
};
use crate::{
    Error, IssuerSettings,
    oauth::{Endpoints, Http},
};

/// So long may a key be taken after the issuer has withdrawn it.
const REFRESH_EVERY: Duration = Duration::from_secs(5 * 60);
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// Of the fetches that tokens can cause: three at once, and then one in five seconds.
const REFETCHES: Quota =
    Quota::per_minute(NonZeroU32::new(12).unwrap()).allow_burst(NonZeroU32::new(3).unwrap());

pub(crate) struct Issuer {
    settings: IssuerSettings,
    algorithms: Vec<Algorithm>,
    http: Http,
    known: watch::Sender<Known>,
    wanted: Notify,
    refetches: DefaultDirectRateLimiter,
}

#[derive(Default)]
struct Known {
    keys: Arc<Keys>,
    endpoints: Option<Arc<Endpoints>>,
    /// Whether a fetch is under way, or about to be.
    is_fetching: bool,
    /// Why the last one failed.
    failure: Option<String>,
}

impl Issuer {
    pub(super) fn new(settings: IssuerSettings) -> Result<Self, Error> {
        Ok(Self {
            algorithms: settings.allowed_algorithms()?,
            http: Http::to(&settings.url)?,
            known: watch::Sender::new(Known { is_fetching: true, ..Known::default() }),
            wanted: Notify::new(),
            refetches: RateLimiter::direct(REFETCHES),
            settings,
        })
    }

    pub(crate) fn settings(&self) -> &IssuerSettings {
        &self.settings
    }

    pub(super) fn allows(&self, algorithm: Algorithm) -> bool {
        self.algorithms.contains(&algorithm)
    }

    /// The key that has signed. One that is not known may be new, so the issuer is asked.
    pub(super) async fn signer(
        &self,
        id: Option<&str>,
        algorithm: Algorithm,
        signed: &str,
        signature: &str,
    ) -> Result<Arc<Key>, Refusal> {
        let find = || {
            let keys = self.known.borrow().keys.clone();
            keys.signer(id, algorithm, signed, signature)
        };
        match find() {
            Ok(Some(key)) => return Ok(key),
            // A token that names no key fits none of the old ones after a rotation.
            Err(refusal) if id.is_some() => return Err(refusal),
            _ => self.refetch().await,
        }
        find()?.ok_or_else(|| match self.known.borrow().failure {
            Some(_) => Refusal::IssuerAway,
            None => Refusal::Invalid("the token's key is not one of the issuer's"),
        })
    }

    /// The client that signs people in to the console, if the issuer has one.
    #[cfg(feature = "console")]
    pub(crate) async fn client(&self) -> Result<crate::oauth::Client, Error> {
        let endpoints = || self.known.borrow().endpoints.clone();
        if endpoints().is_none() {
            self.refetch().await;
        }
        let IssuerSettings { name, client_id, client_secret, .. } = &self.settings;
        let client_id = client_id
            .as_ref()
            .ok_or_else(|| Error::setting(format!("issuers.{name}"), "has no client_id"))?;
        let endpoints =
            endpoints().ok_or_else(|| Error::Unavailable(format!("the issuer {name} does not answer")))?;
        let sign_in = self.settings.sign_in(client_id);
        Ok(crate::oauth::Client::new(sign_in, client_secret.clone(), endpoints, self.http.clone()))
    }

    /// Makes every fetch, so that a client which hangs up cuts none short.
    pub(crate) async fn follow(self: Arc<Self>) {
        loop {
            let fetched = self.fetch().await;
            let pause = if fetched.is_ok() { REFRESH_EVERY } else { RETRY_EVERY };
            self.known.send_modify(|known| known.take_in(&self.settings.name, fetched));
            if timeout(pause, self.wanted.notified()).await.is_err() {
                self.known.send_modify(|known| known.is_fetching = true);
            }
        }
    }

    /// Waits for a fetch, unless there have been too many.
    async fn refetch(&self) {
        self.known.send_if_modified(|known| {
            if !known.is_fetching && self.refetches.check().is_ok() {
                known.is_fetching = true;
                self.wanted.notify_one();
            }
            false
        });
        self.known.subscribe().wait_for(|known| !known.is_fetching).await.ok();
    }

    async fn fetch(&self) -> Result<(Endpoints, Published), Error> {
        let endpoints = Endpoints::of(&self.http, &self.settings.url).await?;
        let keys = self.http.get(self.http.url("jwks_uri", &endpoints.jwks_uri)?).await?;
        Ok((endpoints, keys))
    }
}

impl Known {
    fn take_in(&mut self, issuer: &str, fetched: Result<(Endpoints, Published), Error>) {
        self.is_fetching = false;
        match fetched {
            Ok((endpoints, keys)) => {
                (self.endpoints, self.keys) = (Some(endpoints.into()), self.keys.followed_by(keys).into());
                if self.failure.take().is_some() {
                    tracing::info!(issuer, "an issuer answers again");
                }
            }
            Err(error) => {
                let problem = error.to_string();
                if self.failure.as_ref() != Some(&problem) {
                    tracing::warn!(
                        issuer,
                        problem,
                        "an issuer's keys cannot be fetched; known ones stay in use"
                    );
                }
                self.failure = Some(problem);
            }
        }
    }
}
