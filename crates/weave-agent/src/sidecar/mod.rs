//! The guard in front of an A2A agent that knows nothing of it.
//!
//! ```text
//! mTLS listener -> binding -> inbound guard -> task engine -> plain client -> the upstream, on loopback
//! ```
//!
//! Each task is the engine's own and mirrors one of the upstream's. So no ID that a caller names reaches the
//! upstream, and ownership, idempotency, resumption and webhooks are those of any agent.
//!
//! ```no_run
//! # async fn start(builder: weave_agent::AgentBuilder) -> Result<(), Box<dyn std::error::Error>> {
//! use weave_agent::sidecar::{Skill, Upstream};
//!
//! let convert = Skill::new("convert").peer("spiffe://example.org/agent/*".parse()?);
//! builder.upstream(Upstream::new("http://127.0.0.1:9999")?.skill(convert)).run().await?;
//! # Ok(()) }
//! ```

mod client;
mod delivery;
mod detach;
mod errors;
mod feed;
mod forward;
mod mirror;
mod offer;
mod owners;
mod relay;
mod settings;
mod task;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;
use weave_a2a::Error;
use weave_tasks::Records;

pub use self::settings::{Skill, Upstream, UpstreamError};
use self::{client::Loopback, owners::Owners};
pub(crate) use self::{
    forward::{Envelope, Forward},
    offer::{ANY_SKILL, Offer},
    task::UPSTREAM,
};
use crate::{
    LocalListener, RunningAgent, RunningProxy,
    egress::{Egress, Tokens},
    possible_skills::{PossibleSkills, not_started},
    signing::OwnCard,
};

/// How long an upstream may be out of reach before the tasks that it works on fail.
const OUTAGE: Duration = Duration::from_secs(60);
const CARD_RETRY: Duration = Duration::from_millis(250);
const CARD_REFRESH: Duration = Duration::from_secs(15);

/// What a sidecar's requests and tasks share.
pub(crate) struct Sidecar {
    settings: Upstream,
    loopback: Loopback,
    /// What the card says whatever the upstream is.
    base: OwnCard,
    /// `None` until the upstream has first shown its card.
    offer: watch::Sender<Option<Arc<Offer>>>,
    /// The skills on that card. They are stored too, so that tasks can be read while the upstream is away.
    card_skills: watch::Sender<Option<Arc<[String]>>>,
    owners: Owners,
    /// Only with a way out.
    tokens: Option<Tokens>,
    egress: Mutex<Option<RunningProxy>>,
    egress_addr: Option<SocketAddr>,
    halted: CancellationToken,
}

impl Sidecar {
    pub(crate) fn start(
        settings: Upstream,
        base: OwnCard,
        records: Arc<dyn Records>,
        egress: Option<(Egress, LocalListener)>,
    ) -> Result<Arc<Self>, UpstreamError> {
        let tokens = egress.as_ref().map(|(egress, _)| egress.tokens.clone());
        let egress_addr = egress.as_ref().and_then(|(_, listener)| listener.local_addr());
        let sidecar = Arc::new(Self {
            loopback: Loopback::new(settings.url.clone())?,
            owners: Owners::new(records, base.identity.id().clone()),
            offer: watch::Sender::default(),
            card_skills: watch::Sender::default(),
            egress: Mutex::new(egress.map(|(egress, listener)| egress.serve(listener))),
            egress_addr,
            halted: CancellationToken::new(),
            settings,
            base,
            tokens,
        });
        tokio::spawn(sidecar.halted.clone().run_until_cancelled_owned(watch_card(sidecar.clone())));
        Ok(sidecar)
    }

    pub(crate) fn card_skills(&self) -> PossibleSkills {
        PossibleSkills(self.card_skills.subscribe())
    }

    /// What the upstream last said that it offers.
    pub(crate) fn known_offer(&self) -> Option<Arc<Offer>> {
        self.offer.borrow().clone()
    }

    /// The same, waiting for an upstream that has yet to start. No request makes us fetch it.
    pub(crate) async fn offer(&self, patience: Duration) -> Result<Arc<Offer>, Error> {
        timeout(patience, self.offer.subscribe().wait_for(Option::is_some)).await.map(drop).ok();
        self.known_offer().ok_or_else(not_started)
    }

    /// Reads the upstream's card now, and checks that calls still get through. The error is for the operator.
    pub(crate) async fn refresh(&self) -> Result<(), String> {
        let json = self.loopback.card().await.map_err(|why| self.settings.trouble(&why))?;
        if self.known_offer().is_none_or(|known| known.published != json) {
            let offer = Offer::new(json, &self.base, &self.settings.skills)
                .map_err(|why| self.settings.trouble(&why))?;
            let skills: Arc<[String]> = offer.card_skills.as_slice().into();
            self.card_skills.send_replace(Some(skills.clone()));
            self.offer.send_replace(Some(Arc::new(offer)));
            if let Err(error) = self.owners.save_card_skills(&skills).await {
                tracing::warn!(%error, "cannot store the list of the upstream's skills");
            }
        }
        let Some(offer) = self.known_offer() else { return Ok(()) };
        let checked = self.loopback.check_latest_answer(&offer, self.base.identity.id()).await;
        checked.map_err(|error| self.settings.interface_trouble(&error))
    }

    pub(crate) async fn stop(&self) {
        let egress = self.egress.lock().take();
        if let Some(proxy) = egress {
            proxy.stop().await;
        }
        self.halt();
    }

    pub(crate) fn halt(&self) {
        self.egress.lock().take();
        self.halted.cancel();
    }
}

impl RunningAgent {
    /// Where a sidecar takes its upstream's calls to other agents, if it [does](Upstream::egress).
    pub fn egress_addr(&self) -> Option<SocketAddr> {
        self.guard.sidecar.as_ref()?.egress_addr
    }
}

/// Logs only changes, so that an upstream that is slow to start does not fill the log.
async fn watch_card(sidecar: Arc<Sidecar>) {
    if let Ok(Some(stored)) = sidecar.owners.card_skills().await {
        sidecar.card_skills.send_modify(|known| {
            known.get_or_insert(stored.into());
        });
    }
    let mut last = None;
    loop {
        let outcome = sidecar.refresh().await;
        let pause = if outcome.is_ok() { CARD_REFRESH } else { CARD_RETRY };
        match &outcome {
            _ if last.as_ref() == Some(&outcome) => {}
            Ok(()) => tracing::info!("the upstream is up"),
            Err(problem) => tracing::warn!("{problem}; start it, or mend sidecar.upstream"),
        }
        last = Some(outcome);
        tokio::time::sleep(pause).await;
    }
}
