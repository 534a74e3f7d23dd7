//! The upstream as the worker of an agent's tasks.

mod admission;
mod task;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;
use weave_a2a::{Error, ErrorKind, Message, SendMessage, async_trait};
use weave_agent::{
    Bookmarks,
    worker::{AgentParts, Work, Worker, caller_of, skill_of},
};
use weave_client::{Requester, children::Children};
use weave_guard::{
    Inbound, LiveDecision, PossibleSkills, SkillRule, Subject, Target, card::OwnCard, chain::Behalf,
};
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_tasks::Origin;
use weave_transport::{LocalListener, LocalServer};

use self::task::Forward;
use crate::{
    Skill, Upstream, UpstreamError,
    client::Loopback,
    egress::{Contexts, Egress, RouteGuard, Tokens},
    forward::Envelope,
    offer::Offer,
    owners::{OurTask, Owners},
};

/// Covers an upstream that has started since its card was last asked for.
const OFFER_PATIENCE: Duration = Duration::from_secs(3);
const CARD_RETRY: Duration = Duration::from_millis(250);
const CARD_REFRESH: Duration = Duration::from_secs(15);

pub(crate) struct SidecarWorker(Arc<Sidecar>);

/// What a sidecar's requests and tasks share.
struct Sidecar {
    settings: Upstream,
    loopback: Loopback,
    identity: Identity,
    /// What the card says whatever the upstream is.
    base: Arc<OwnCard>,
    /// `None` until the upstream has first shown its card.
    offer: watch::Sender<Option<Arc<Offer>>>,
    /// The skills on that card. They are stored too, so that tasks can be read while the upstream is away.
    card_skills: watch::Sender<Option<Arc<[String]>>>,
    owners: Owners,
    /// What calls through an egress listener have recorded, also if there is none now.
    children: Children,
    contexts: Contexts,
    /// Only with an egress listener.
    tokens: Option<Tokens>,
    egress: Mutex<Option<LocalServer>>,
    egress_addr: Option<SocketAddr>,
    halted: CancellationToken,
}

impl SidecarWorker {
    pub(crate) fn start(
        settings: Upstream,
        listener: Option<LocalListener>,
        AgentParts { outbound, card, v0_3_card, task_log, records, children, .. }: AgentParts,
    ) -> Result<Self, UpstreamError> {
        let (identity, require_token) = (outbound.identity().clone(), settings.require_token);
        let tokens = listener.as_ref().map(|_| Tokens::new(records.clone(), task_log.clone(), identity.id()));
        let egress_addr = listener.as_ref().and_then(LocalListener::local_addr);
        let contexts = Contexts::new(records.clone(), identity.id());
        let egress = listener.zip(tokens.clone()).map(|(listener, tokens)| {
            let (children, contexts, bookmarks) =
                (children.clone(), contexts.clone(), Bookmarks(records.clone()));
            let routes = RouteGuard {
                routes: settings.routes.clone(),
                ourselves: Requester::new(outbound.clone(), records.clone()),
                tokens: tokens.clone(),
                require_token,
            };
            Egress { outbound, tokens, children, contexts, bookmarks, require_token, v0_3_card }
                .serve(listener, routes)
        });
        let sidecar = Arc::new(Sidecar {
            loopback: Loopback::new(&settings.url)?,
            owners: Owners::new(records, task_log, identity.id().clone()),
            base: Arc::new(OwnCard::new(card, identity.clone())),
            offer: watch::Sender::default(),
            card_skills: watch::Sender::default(),
            egress: Mutex::new(egress),
            egress_addr,
            children,
            contexts,
            halted: CancellationToken::new(),
            settings,
            identity,
            tokens,
        });
        tokio::spawn(sidecar.halted.clone().run_until_cancelled_owned(watch_card(sidecar.clone())));
        Ok(Self(sidecar))
    }

    pub(crate) fn egress_addr(&self) -> Option<SocketAddr> {
        self.0.egress_addr
    }
}

#[async_trait]
impl Worker for SidecarWorker {
    fn skills(&self) -> Vec<SkillRule> {
        self.0.settings.skills.iter().map(|skill| skill.rule.clone()).collect()
    }

    fn possible_skills(&self) -> Option<PossibleSkills> {
        Some(PossibleSkills::following(self.0.card_skills.subscribe()))
    }

    fn known_card(&self) -> Arc<OwnCard> {
        self.0.known_offer().map_or_else(|| self.0.base.clone(), |offer| offer.card.clone())
    }

    async fn card(&self) -> Result<Arc<OwnCard>, Error> {
        Ok(self.0.offer(OFFER_PATIENCE).await?.card.clone())
    }

    /// The offer is taken once and attached, so that what policy decides on is what is then run.
    async fn target(&self, operation: &str, message: &Message) -> Target {
        let offer = self.0.offer(OFFER_PATIENCE).await;
        let known = offer.as_deref().ok();
        let skill = skill_of(message, known.and_then(Offer::default_name)).unwrap_or(operation);
        let is_known = self.0.settings.skills.iter().any(|listed| listed.id() == skill)
            || known.is_some_and(|offer| offer.has_skill(skill));
        Target::new(Subject::new(skill, weave_guard::arguments_of(message)))
            .with_known_action(is_known)
            .with_attachment(offer)
    }

    async fn admit(
        &self,
        inbound: &mut Inbound<'_>,
        decision: &LiveDecision,
        extensions: &mut Vec<String>,
    ) -> Result<Option<Box<dyn Work>>, Error> {
        admission::admit(&self.0, inbound, decision, extensions).await
    }

    fn follow_up_memo(&self, send: &SendMessage, extensions: &[String]) -> Option<Box<RawValue>> {
        to_raw_value(&Envelope::of(send, extensions)).ok()
    }

    fn other_readings(&self, message: &Message) -> Vec<Value> {
        admission::other_readings(message)
    }

    fn resume(&self, origin: &Origin, _: bool) -> Result<Box<dyn Work>, &'static str> {
        self.0.listed_skill(origin)?;
        Ok(Box::new(Forward::again(self.0.clone(), origin.action.clone())))
    }

    fn begin(
        &self,
        origin: &Origin,
        memo: Option<&RawValue>,
        _: bool,
    ) -> Result<Box<dyn Work>, &'static str> {
        let timeout = self.0.listed_skill(origin)?.and_then(|skill| skill.timeout);
        let envelope =
            memo.and_then(|memo| serde_json::from_str(memo.get()).ok()).ok_or("its send cannot be read")?;
        Ok(Box::new(Forward::after_wait(self.0.clone(), origin.action.clone(), timeout, envelope)))
    }

    async fn cancel_mirrored(
        &self,
        caller: &SpiffeId,
        behalf: &Behalf,
        origin: &Origin,
    ) -> Result<(), Error> {
        self.0.cancel(caller, behalf, origin).await
    }

    async fn erase(&self, tasks: &[Origin]) -> Result<(), Error> {
        let callers = tasks.iter().map(caller_of).collect::<Result<Vec<_>, _>>()?;
        let ours =
            tasks.iter().zip(&callers).map(|(origin, (caller, behalf))| OurTask::of(origin, caller, behalf));
        self.0.owners.erase(&ours.collect::<Vec<_>>()).await?;
        self.0.contexts.erase(tasks).await?;
        self.0.children.erase(tasks).await?;
        self.0.children.erase_unattributed(&callers).await
    }

    async fn health(&self) -> Option<(&'static str, Result<(), String>)> {
        Some(("upstream", self.0.refresh().await))
    }

    async fn stop(&self) {
        let egress = self.0.egress.lock().take();
        if let Some(server) = egress {
            server.stop().await;
        }
        self.halt();
    }

    fn halt(&self) {
        self.0.egress.lock().take();
        self.0.halted.cancel();
    }
}

impl Sidecar {
    /// A stored task's skill in the config, if that lists any. If it was removed, its peer patterns cannot be checked.
    fn listed_skill(&self, origin: &Origin) -> Result<Option<&Skill>, &'static str> {
        match self.settings.skills.iter().find(|skill| skill.id() == &*origin.action) {
            None if !self.settings.skills.is_empty() => Err("the sidecar no longer offers its skill"),
            found => Ok(found),
        }
    }

    /// What the upstream last said that it offers.
    fn known_offer(&self) -> Option<Arc<Offer>> {
        self.offer.borrow().clone()
    }

    /// The same, waiting for an upstream that has yet to start. No request makes us fetch it.
    async fn offer(&self, patience: Duration) -> Result<Arc<Offer>, Error> {
        if let Some(offer) = self.known_offer() {
            return Ok(offer);
        }
        Box::pin(timeout(patience, self.offer.subscribe().wait_for(Option::is_some))).await.map(drop).ok();
        let not_started = "the agent behind the sidecar has not started; try again";
        self.known_offer().ok_or_else(|| Error::new(ErrorKind::Unavailable, not_started))
    }

    /// Reads the upstream's card now, and checks that calls still get through. The error is for the operator.
    async fn refresh(&self) -> Result<(), String> {
        let json = self.loopback.card().await.map_err(|why| self.settings.trouble(&why))?;
        if self.known_offer().is_none_or(|known| known.published != json) {
            let offer = Offer::new(json, self.base.unsigned(), &self.identity, &self.settings.skills)
                .map_err(|why| self.settings.trouble(&why))?;
            let skills: Arc<[String]> = offer.card_skills.as_slice().into();
            self.card_skills.send_replace(Some(skills.clone()));
            self.offer.send_replace(Some(Arc::new(offer)));
            if let Err(error) = self.owners.save_card_skills(&skills).await {
                tracing::warn!(%error, "cannot store the list of the upstream's skills");
            }
        }
        let Some(offer) = self.known_offer() else { return Ok(()) };
        let checked = self.loopback.check_latest_answer(&offer.interface, self.identity.id()).await;
        checked.map_err(|error| self.settings.interface_trouble(&error))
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
