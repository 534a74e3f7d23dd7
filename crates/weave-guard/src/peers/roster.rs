use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use weave_authz::{AgentInfo, Direction, PolicyInput};
use weave_id::{IdTemplate, ParseError, PeerPattern, SpiffeId, User};

use super::{ExternalPeer, LiveStanding, StandingChanges, StandingTable};

const INSPECTIONS: [&str; 7] = [
    "GetHealth",
    "GetLogs",
    "ListAllTasks",
    "InspectTask",
    "ReadTaskPayloads",
    "CancelAnyTask",
    "EraseTasks",
];

/// What the operator says about agents: their names and their standing.
///
/// Policy learns names from here and from verified IDs, never from a card.
#[derive(Debug, Clone)]
pub struct Roster {
    own_id: SpiffeId,
    id_template: IdTemplate,
    own: Option<AgentInfo>,
    peers: HashMap<SpiffeId, AgentInfo>,
    names: HashMap<String, SpiffeId>,
    /// Names for calls alone: policy must not take a neighbour from another trust domain for one of ours.
    neighbours: HashMap<String, SpiffeId>,
    externals: HashMap<SpiffeId, Arc<ExternalPeer>>,
    standing: HashMap<SpiffeId, (Vec<String>, Option<u8>)>,
    live: Option<LiveStanding>,
    gateways: Vec<PeerPattern>,
}

/// A target is neither a name nor a SPIFFE ID.
#[derive(Debug, thiserror::Error)]
#[error("{target:?} is not a peer's name or a SPIFFE ID")]
#[non_exhaustive]
pub struct UnknownTarget {
    /// What was given.
    pub target: String,
    /// Why it does not parse.
    #[source]
    pub reason: ParseError,
}

impl Roster {
    /// A roster that knows only who we are.
    pub fn new(own_id: SpiffeId) -> Self {
        Self {
            own_id,
            id_template: IdTemplate::default(),
            own: None,
            peers: HashMap::new(),
            names: HashMap::new(),
            neighbours: HashMap::new(),
            externals: HashMap::new(),
            standing: HashMap::new(),
            live: None,
            gateways: Vec::new(),
        }
    }

    /// Sets how the names of unlisted agents in our trust domain map to their IDs.
    pub fn with_id_template(self, id_template: IdTemplate) -> Self {
        Self { id_template, ..self }
    }

    /// How the names of unlisted agents map to their IDs.
    pub fn id_template(&self) -> &IdTemplate {
        &self.id_template
    }

    /// Describes us to our own policy.
    pub fn with_own(mut self, info: AgentInfo) -> Self {
        self.own = Some(info);
        self
    }

    /// Reserves `info`'s name for `id`, in calls and in policy.
    pub fn with_peer(mut self, id: SpiffeId, info: AgentInfo) -> Self {
        if let Some(displaced) = self.names.insert(info.name().to_owned(), id.clone()) {
            self.peers.remove(&displaced);
            self.externals.remove(&displaced);
        }
        self.peers.insert(id, info);
        self
    }

    /// Adds a peer that has no SPIFFE identity. Policy reads `info`, with the peer's own name and URL.
    pub fn with_external(self, peer: ExternalPeer, info: AgentInfo) -> Self {
        let mut roster = self.with_peer(peer.id().clone(), info.with_name(peer.name()).with_url(peer.url()));
        roster.externals.insert(peer.id().clone(), Arc::new(peer));
        roster
    }

    /// Grants `id` capabilities and a trust score, which policy reads when `id` calls.
    pub fn with_standing(mut self, id: SpiffeId, capabilities: Vec<String>, trust: Option<u8>) -> Self {
        self.standing.insert(id, (capabilities, trust));
        self
    }

    /// Adds standing that may change at any time, such as a hub's.
    pub fn with_live_standing(self, live: LiveStanding) -> Self {
        Self { live: Some(live), ..self }
    }

    /// Believes the agents that fit these patterns when they say that a person has signed in.
    pub fn with_gateways(mut self, patterns: impl IntoIterator<Item = PeerPattern>) -> Self {
        self.gateways.extend(patterns);
        self
    }

    /// Whether `id` is believed when it says that a person has signed in.
    pub fn is_gateway(&self, id: &SpiffeId) -> bool {
        self.gateways.iter().any(|pattern| pattern.matches(id))
    }

    /// Whether the operator has suspended `id`.
    pub fn is_suspended(&self, id: &SpiffeId) -> bool {
        self.live.as_ref().is_some_and(|live| live.is_suspended(id))
    }

    /// The name that was reserved for `id`, if it is a peer.
    pub fn peer_name(&self, id: &SpiffeId) -> Option<&str> {
        self.peers.get(id).map(AgentInfo::name)
    }

    /// Lets calls name the agents in this process, ourselves among them. A peer of the same name comes first.
    pub fn with_neighbours(self, neighbours: HashMap<String, SpiffeId>) -> Self {
        Self { neighbours, ..self }
    }

    /// Who we are.
    pub fn own_id(&self) -> &SpiffeId {
        &self.own_id
    }

    /// The ID meant by a peer's name, a SPIFFE ID, or the name of an agent in this process or our trust domain.
    pub fn resolve(&self, target: &str) -> Result<SpiffeId, UnknownTarget> {
        let id = match self.names.get(target) {
            Some(id) => Ok(id.clone()),
            None if target.contains(['/', ':']) => target.parse(),
            None => match self.neighbours.get(target) {
                Some(id) => Ok(id.clone()),
                None => self.id_template.id(self.own_id.trust_domain(), target),
            },
        };
        id.map_err(|reason| UnknownTarget { target: target.to_owned(), reason })
    }

    /// The external peer that `id` stands for, if any.
    pub fn external(&self, id: &SpiffeId) -> Option<&Arc<ExternalPeer>> {
        self.externals.get(id)
    }

    /// The policy input for an operation, with names and the caller's standing filled in.
    pub fn input(
        &self,
        direction: Direction,
        caller: SpiffeId,
        callee: SpiffeId,
        operation: &str,
    ) -> PolicyInput {
        let (source, target) = (self.describe(&caller), self.describe(&callee));
        let (capabilities, trust) = self.standing_of(&caller);
        PolicyInput::new(direction, caller, callee, operation)
            .with_agents(source, target)
            .with_standing(capabilities, trust)
    }

    /// The capabilities and the trust that policy reads when `id` calls.
    pub(crate) fn standing_of(&self, id: &SpiffeId) -> (Vec<String>, Option<u8>) {
        let (mut capabilities, trust) = self.standing.get(id).cloned().unwrap_or_default();
        let Some(mut live) = self.live.as_ref().and_then(|live| live.of(id)) else {
            return (capabilities, trust);
        };
        live.capabilities.retain(|granted| !capabilities.contains(granted));
        capabilities.append(&mut live.capabilities);
        (capabilities, live.trust.or(trust))
    }

    /// Whether the operator has suspended any ID.
    pub fn has_suspensions(&self) -> bool {
        self.live_standing().keys().any(|id| self.is_suspended(id))
    }

    pub(crate) fn live_standing(&self) -> Arc<StandingTable> {
        self.live.as_ref().map(LiveStanding::table).unwrap_or_default()
    }

    pub(crate) fn standing_changes(&self) -> StandingChanges {
        StandingChanges::of(self.live.as_ref())
    }

    /// Whether the live standing is known, or `None` if there is none to know.
    pub fn standing_health(&self) -> Option<Result<(), String>> {
        let awaited = self.live.as_ref()?.awaited();
        Some(awaited.map_or(Ok(()), |hub| Err(format!("the hub {hub} has not been heard from yet"))))
    }

    /// Why the call cannot be decided yet, while we cannot tell who is suspended.
    pub(crate) fn unknown_standing(&self, input: &PolicyInput) -> Option<String> {
        let hub = self.live.as_ref()?.awaited()?;
        // The hub knows the standing itself, and an agent must be able to see why it is not ready.
        let calls_hub = input.direction() == Direction::Outbound && *input.callee() == hub;
        let looks_at_itself = input.caller() == input.callee() && INSPECTIONS.contains(&input.operation());
        (!calls_hub && !looks_at_itself).then(|| {
            format!("{} has not heard from its hub yet, so it cannot tell who is suspended", self.own_id)
        })
    }

    /// Why the call is refused, if anyone with a part in it is suspended.
    pub(crate) fn objection(&self, input: &PolicyInput) -> Option<String> {
        // An operator needs to look at an agent most when it is under suspicion.
        let callee = (!INSPECTIONS.contains(&input.operation())).then_some((input.callee(), "the callee"));
        let ends = [(input.caller(), "the caller")].into_iter().chain(callee);
        let chain = input.chain().iter().chain(input.chain_attested_by()).chain(input.user().map(User::id));
        let mut parties = ends.chain(chain.map(|id| (id, "a member of the chain")));
        let (id, part) = parties.find(|(id, _)| self.is_suspended(id))?;
        Some(format!("{part} is suspended: {id}"))
    }

    /// The peers and the agents in this process, in the order of their IDs.
    pub fn named(&self) -> BTreeSet<&SpiffeId> {
        self.names.values().chain(self.neighbours.values()).collect()
    }

    /// What policy calls `id`.
    pub fn name_of(&self, id: &SpiffeId) -> String {
        self.describe(id).name().to_owned()
    }

    /// How policy sees `id`.
    pub fn describe(&self, id: &SpiffeId) -> AgentInfo {
        if let Some(peer) = self.peers.get(id) {
            return peer.clone();
        }
        let name = (self.id_template.name(id))
            .filter(|name| id.trust_domain() == self.own_id.trust_domain() && !self.names.contains_key(*name))
            .unwrap_or(id.as_str());
        match &self.own {
            Some(own) if *id == self.own_id && own.name() == name => own.clone(),
            Some(own) if *id == self.own_id => own.clone().with_name(name),
            _ => AgentInfo::new(name),
        }
    }
}
