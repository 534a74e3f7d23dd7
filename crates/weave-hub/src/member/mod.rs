//! An agent's life with a hub: it is listed there, finds others there, and hears of their standing.

mod answers;
mod in_order;
mod pause;
mod presence;
mod replicas;
mod resolver;
mod settings;
mod standing;
mod state_file;

use std::{fmt, sync::Arc, time::Duration};

use weave_agent::{
    BackgroundServices, CallError, Discovery, LiveStanding, Outbound, OutboundSettings, Roster,
};
use weave_authz::{Enforcer, Mode, Rule, Rules};
use weave_id::{PeerPattern, SpiffeId};
use weave_identity::Identity;
use weave_tasks::Records;
use weave_transport::{ClientSettings, Directory, Resolver, Transport};

use self::{
    answers::Answers, in_order::InOrder, presence::Presence, resolver::HubResolver, standing::Follower,
    state_file::StateFile,
};
pub use self::{settings::MemberSettings, state_file::StoredError};
use crate::{
    HubClient,
    registry::wire::{DISCOVER, HEARTBEAT, LEAVE, REGISTER},
    standing::wire::WATCH,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A hub that has vanished must be missed soon, or its successor's suspensions would come late.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// What ties one agent or client to a hub. Nothing is dialled until a part is used.
///
/// Give [`resolver`](Self::resolver) to its transport and [`discovery`](Self::discovery) to its outbound
/// settings. An agent also takes [`standing`](Self::standing) for its roster, and the
/// [`companions`](Self::companions). A client that does not serve takes
/// [`follow_standing`](Self::follow_standing) in place of both.
pub struct Member {
    settings: MemberSettings,
    hub: HubClient,
    watcher: HubClient,
    answers: Arc<Answers>,
    standing: LiveStanding,
    store: Option<Arc<dyn Records>>,
}

impl Member {
    /// The operations on the hub that a listed agent's own policy must allow. An unlisted one needs the first.
    pub const OPERATIONS: [&str; 4] = [DISCOVER, REGISTER, HEARTBEAT, LEAVE];

    /// A member that is `identity`, and whose requests to the hub pass `enforcer` with the names in `roster`.
    pub fn new(
        settings: MemberSettings,
        identity: Identity,
        enforcer: &Enforcer,
        roster: Roster,
    ) -> Result<Self, CallError> {
        // Apart from the agent's own calls: an open circuit or a full pool must not hold a suspension back.
        // The loops that use it have their own pauses.
        let link = ClientSettings::default()
            .max_attempts(1)
            .breaker(u32::MAX, Duration::ZERO)
            .keep_alive(KEEP_ALIVE, KEEP_ALIVE);
        let transport = Transport::new(identity, Arc::new(in_order(&settings, None)), link);
        let client = |enforcer| {
            let outbound =
                Outbound::new(enforcer, transport.clone(), roster.clone(), OutboundSettings::default());
            HubClient::new(&outbound, settings.hub.as_str()).map(|hub| hub.with_timeout(REQUEST_TIMEOUT))
        };
        let (hub, watcher) = (client(enforcer.clone())?, client(listening_only(roster.own_id(), enforcer))?);
        let answers = Answers::new(hub.clone(), StateFile::new(&settings, answers::FILE));
        let standing = LiveStanding::awaiting(settings.hub.clone());
        Ok(Self { settings, hub, watcher, answers, standing, store: None })
    }

    /// Also keeps the standing in the agent's store, for replicas that start while the hub is down.
    #[must_use]
    pub fn with_store(self, store: Arc<dyn Records>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// The hub, on a connection of its own that works while the agent is suspended too.
    pub fn hub(&self) -> &HubClient {
        &self.hub
    }

    /// Spreads calls over the replicas that the hub lists, and keeps the last known ones through an outage.
    pub fn resolver(&self) -> Arc<dyn Resolver> {
        let from_hub = HubResolver {
            answers: self.answers.clone(),
            hub: self.settings.hub.clone(),
            has_fallback: self.settings.fallback.is_some(),
        };
        Arc::new(in_order(&self.settings, Some(Arc::new(from_hub))))
    }

    /// Searches the hub, and keeps the last known answers through an outage.
    pub fn discovery(&self) -> Arc<dyn Discovery> {
        Arc::new(answers::Searcher(self.answers.clone()))
    }

    /// What operators have set in the hub. It is unknown, and calls are refused, until the background services have learnt it.
    pub fn standing(&self) -> LiveStanding {
        self.standing.clone()
    }

    /// Learns the standing from the hub, or else from the last run, and follows it while the result is held.
    pub async fn follow_standing(&self) -> LiveStanding {
        self.follower().spawn().await
    }

    /// Asks the hub for the standing once, and keeps nothing.
    pub async fn probe_standing(&self) -> Result<(), CallError> {
        self.watcher.watch_standing("").await.map(drop)
    }

    /// The IDs that were suspended when the hub was last heard, as stored.
    pub fn stored_suspensions(&self) -> Result<Vec<SpiffeId>, StoredError> {
        standing::stored_suspensions(&StateFile::new(&self.settings, standing::FILE))
    }

    /// They follow standing and, unless the settings say otherwise, keep the agent listed.
    pub fn companions(&self) -> BackgroundServices {
        let services = BackgroundServices::default().with(self.follower());
        if !self.settings.registers {
            return services;
        }
        let advertised = self.settings.advertised.clone();
        services.with(Presence { hub: self.hub.clone(), advertised, standing: self.standing() })
    }

    fn follower(&self) -> Follower {
        let state_file = StateFile::new(&self.settings, standing::FILE);
        Follower::new(self.watcher.clone(), state_file, self.store.clone(), self.standing())
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("hub", self.hub.id()).finish_non_exhaustive()
    }
}

fn in_order(settings: &MemberSettings, from_hub: Option<Arc<dyn Resolver>>) -> InOrder {
    let hub = settings.address.clone().map(|address| {
        Arc::new(Directory::default().with_peer(settings.hub.clone(), address)) as Arc<dyn Resolver>
    });
    InOrder(
        [hub, settings.listed.clone(), from_hub, settings.fallback.clone()].into_iter().flatten().collect(),
    )
}

/// The policy of the watch on standing. Under the agent's own, a deny rule or a policy service that is down
/// would keep suspensions out.
fn listening_only(own_id: &SpiffeId, own: &Enforcer) -> Enforcer {
    let rule = Rule::allow(own_id.as_str().parse::<PeerPattern>())
        .with_operations([WATCH])
        .with_reason("a member of a hub always follows its standing");
    Enforcer::new(Arc::new(Rules::new(vec![rule])), Mode::Strict, own.audit().clone()).built_in()
}
