//! The roots of partners, from their SPIFFE bundle endpoints.

mod document;
mod endpoint;
mod poller;

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::watch;

pub use self::endpoint::BundleEndpoint;
use self::poller::{EndpointPoller, Partners};
use crate::{Credentials, IdentityError, IdentityProvider, JwtSvid, VerifiedJwt};

/// A partner that is away must not keep us from starting.
const FIRST_ANSWER: Duration = Duration::from_secs(3);

/// Adds the roots of partners to another provider, and fetches them again as often as their endpoints ask.
///
/// A fetched bundle replaces the provider's own for that domain. While an endpoint is away, its last bundle stays.
#[derive(Clone)]
pub struct Federated {
    provider: Arc<dyn IdentityProvider>,
    credentials: watch::Receiver<Credentials>,
    partners: watch::Receiver<Partners>,
}

impl Federated {
    /// Follows `endpoints` for as long as anyone listens, and waits up to three seconds for their first answers.
    ///
    /// The bundles are saved in `folder`, since the first roots of a partner may have ended by the next start.
    /// It is an error if a saved one cannot be read.
    pub async fn follow(
        provider: Arc<dyn IdentityProvider>,
        endpoints: Vec<BundleEndpoint>,
        folder: Option<PathBuf>,
    ) -> Result<Self, IdentityError> {
        Self::start(provider, endpoints, folder, false).await
    }

    /// The same, but it only reads `folder`.
    pub async fn inspect(
        provider: Arc<dyn IdentityProvider>,
        endpoints: Vec<BundleEndpoint>,
        folder: PathBuf,
    ) -> Result<Self, IdentityError> {
        Self::start(provider, endpoints, Some(folder), true).await
    }

    /// What is wrong with each endpoint whose last request has not succeeded.
    pub fn problems(&self) -> Vec<IdentityError> {
        let partners = self.partners.borrow();
        let problems = partners.iter().filter_map(|(domain, partner)| {
            let problem = partner.outcome.clone().map_or(Some("no answer yet".to_owned()), Result::err)?;
            Some(IdentityError::BundleEndpoint(domain.clone(), problem))
        });
        problems.collect()
    }

    async fn start(
        provider: Arc<dyn IdentityProvider>,
        endpoints: Vec<BundleEndpoint>,
        folder: Option<PathBuf>,
        is_read_only: bool,
    ) -> Result<Self, IdentityError> {
        let own = provider.credentials();
        let (sender, mut partners) = watch::channel(Partners::from_iter(
            endpoints.iter().map(|it| (it.domain.clone(), Default::default())),
        ));
        for endpoint in endpoints {
            let first = own.borrow().bundles().clone();
            let poller = EndpointPoller {
                endpoint,
                folder: folder.clone(),
                is_read_only,
                first,
                partners: sender.clone(),
            };
            poller.restore()?;
            let (own, known) = (own.clone(), sender.clone());
            tokio::spawn(poller.run(move || merged(&own.borrow(), &known.borrow()).bundles().clone()));
        }
        let answered = partners.wait_for(|all| all.values().all(|partner| partner.outcome.is_some()));
        tokio::time::timeout(FIRST_ANSWER, answered).await.map(drop).ok();

        let (sender, credentials) = watch::channel(merged(&own.borrow(), &partners.borrow()));
        tokio::spawn(merge(own, partners.clone(), sender));
        Ok(Self { provider, credentials, partners })
    }
}

async fn merge(
    mut own: watch::Receiver<Credentials>,
    mut partners: watch::Receiver<Partners>,
    sender: watch::Sender<Credentials>,
) {
    loop {
        tokio::select! {
            () = sender.closed() => return,
            Ok(()) = own.changed() => {}
            Ok(()) = partners.changed() => {}
        }
        let credentials = merged(&own.borrow_and_update(), &partners.borrow_and_update());
        sender.send_replace(credentials);
    }
}

fn merged(own: &Credentials, partners: &Partners) -> Credentials {
    let mut credentials = own.clone();
    for (domain, partner) in partners {
        if let Some(latest) = &partner.latest {
            credentials.bundles_mut().insert(domain.clone(), latest.roots.clone());
        }
    }
    credentials
}

#[async_trait]
impl IdentityProvider for Federated {
    fn credentials(&self) -> watch::Receiver<Credentials> {
        self.credentials.clone()
    }

    async fn fetch_jwt(&self, audience: &str) -> Result<JwtSvid, IdentityError> {
        self.provider.fetch_jwt(audience).await
    }

    async fn validate_jwt(&self, token: &str, audience: &str) -> Result<VerifiedJwt, IdentityError> {
        self.provider.validate_jwt(token, audience).await
    }
}

impl fmt::Debug for Federated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Federated").field("partners", &self.partners.borrow().keys()).finish_non_exhaustive()
    }
}
