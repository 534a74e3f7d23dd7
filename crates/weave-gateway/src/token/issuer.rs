//! One issuer, and the task that keeps its keys current.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jsonwebtoken::Algorithm;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use weave_guard::SecretSource;

use super::keys::{Keys, Published};
use crate::{
    Error, IssuerSettings,
    oauth::{Client, Endpoints, Http},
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
    fetch: Fetch,
    /// How many have ended. The next may be asked for before a waiter sees that one has.
    fetches: u64,
    /// Why the last one failed.
    failure: Option<String>,
}

#[derive(Default, PartialEq)]
enum Fetch {
    Idle,
    /// It waits for its turn.
    Delayed,
    #[default]
    Begun,
}

impl Issuer {
    pub(super) fn new(settings: IssuerSettings) -> Result<Self, Error> {
        Ok(Self {
            algorithms: settings.allowed_algorithms()?,
            http: Http::to(&settings.url)?,
            known: watch::Sender::new(Known::default()),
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

    pub(super) fn keys(&self) -> Arc<Keys> {
        self.known.borrow().keys.clone()
    }

    /// Whether the last fetch failed.
    pub(super) fn is_away(&self) -> bool {
        self.known.borrow().failure.is_some()
    }

    /// The client that signs people in to the console, if the issuer has one.
    #[cfg(feature = "console")]
    pub(crate) async fn client(&self) -> Result<Client, Error> {
        let IssuerSettings { name, client_id, client_secret, .. } = &self.settings;
        let client_id = client_id
            .as_ref()
            .ok_or_else(|| Error::setting(format!("issuers.{name}"), "has no client_id"))?;
        self.client_as(client_id, client_secret.as_ref()).await
    }

    pub(crate) async fn client_as(&self, id: &str, secret: Option<&SecretSource>) -> Result<Client, Error> {
        let endpoints = || self.known.borrow().endpoints.clone();
        if endpoints().is_none() {
            self.refetch(false).await;
        }
        let name = &self.settings.name;
        let endpoints =
            endpoints().ok_or_else(|| Error::Unavailable(format!("the issuer {name} does not answer")))?;
        Ok(Client::new(self.settings.sign_in(id), secret.cloned(), endpoints, self.http.clone()))
    }

    /// Makes every fetch, so that a client which hangs up cuts none short.
    pub(crate) async fn follow(self: Arc<Self>) {
        loop {
            let fetched = fetch(&self.http, &self.settings.url).await;
            let pause = if fetched.is_ok() { REFRESH_EVERY } else { RETRY_EVERY };
            self.known.send_modify(|known| known.take_in(&self.settings.name, fetched));
            timeout(pause, self.wanted.notified()).await.ok();
            while self.known.borrow().fetch == Fetch::Delayed && self.refetches.check().is_err() {
                sleep(REFETCHES.replenish_interval() / 20).await;
            }
            self.known.send_modify(|known| known.fetch = Fetch::Begun);
        }
    }

    /// Asks for a fetch and waits for it. If there have been too many it is put off, and only a `patient` caller waits.
    pub(super) async fn refetch(&self, patient: bool) {
        let mut before = 0;
        self.known.send_if_modified(|known| {
            before = known.fetches;
            if known.fetch == Fetch::Idle {
                known.fetch = if self.refetches.check().is_ok() { Fetch::Begun } else { Fetch::Delayed };
                self.wanted.notify_one();
            }
            false
        });
        let gives_up = |known: &Known| known.fetch == Fetch::Delayed && (!patient || known.failure.is_some());
        self.known.subscribe().wait_for(|known| known.fetches > before || gives_up(known)).await.ok();
    }
}

impl IssuerSettings {
    /// Fetches the issuer's keys as a gateway would, and says how many of them can check a signature.
    pub async fn probe(&self) -> Result<usize, Error> {
        let (_, published) = fetch(&Http::to(&self.url)?, &self.url).await?;
        Ok(Keys::default().followed_by(published).len())
    }

    /// Tries the [exchange](Self::exchange), if there is one, with a token that is none. It fails if the issuer refuses
    /// the client or the grant, and not just that token.
    pub async fn probe_exchange(&self) -> Result<(), Error> {
        let Some(exchange) = &self.exchange else { return Ok(()) };
        let http = Http::to(&self.url)?;
        let endpoints = Endpoints::of(&http, &self.url).await?.into();
        let secret = Some(exchange.client_secret.clone());
        let client = Client::new(self.sign_in(&exchange.client_id), secret, endpoints, http);
        let is_about_us =
            |code: &str| matches!(code, "invalid_client" | "unauthorized_client" | "unsupported_grant_type");
        for (audience, wanted) in exchange.audiences.iter().take(1) {
            match client.exchange("weave-doctor", audience, wanted.resource.as_deref(), &wanted.scopes).await
            {
                Err(Error::Refused { code, .. }) if !is_about_us(&code) => {}
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }
}

async fn fetch(http: &Http, issuer: &str) -> Result<(Endpoints, Published), Error> {
    let endpoints = Endpoints::of(http, issuer).await?;
    let keys = http.get(http.url("jwks_uri", &endpoints.jwks_uri)?).await?;
    Ok((endpoints, keys))
}

impl Known {
    fn take_in(&mut self, issuer: &str, fetched: Result<(Endpoints, Published), Error>) {
        (self.fetch, self.fetches) = (Fetch::Idle, self.fetches + 1);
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
