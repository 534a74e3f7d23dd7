mod adoption;
mod allowance;
mod approvals;
mod call;
mod callable;
mod cancel;
mod child;
mod choice;
mod demands;
mod denials;
mod detached;
mod follow;
mod following;
mod guard;
mod limit;
mod link;
mod monitor;
mod non_agent;
mod open_call;
mod options;
mod outage;
mod person;
mod person_token;
mod personal_peer;
mod recorded;
mod relay;
mod requester;
mod retry;
mod route;
mod signing;
mod standalone;
mod tracker;

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use moka::sync::Cache;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use weave_a2a::{Binding, Client, CustomRequest, Error, ErrorKind, Remote, RemoteSettings, Timestamp};
use weave_authz::Enforcer;
use weave_guard::{Policy, Roster, chain::SignedIn};
use weave_id::{SpiffeId, User};
use weave_identity::{Identity, VerifiedPeer};
use weave_transport::Transport;

pub use self::{
    approvals::Approvals,
    call::PendingCall,
    cancel::{ends_cancel, task_with_message},
    choice::TAG_PREFIX,
    detached::Detached,
    follow::{FollowedTask, PendingOutput},
    monitor::{CallMonitor, Listener},
    non_agent::NonAgentCall,
    recorded::is_failed_call,
    relay::{Relay, StartTerms},
    requester::{Admission, PeerClients, Pending, PermittedCall, Requester},
};
use self::{
    denials::Denials,
    guard::{OutboundGuard, Subjects},
    options::CallOptions,
    person_token::PersonTokens,
    route::Route,
};
use crate::{CallError, GET_HEALTH, Health, ParentTask, external::Https};

const REMEMBERED_AGENTS: u64 = 1024;

/// Calls to other agents, each under our own policy first. It needs no server. Cheap to clone.
#[derive(Clone)]
pub struct Outbound(Arc<Shared>, Option<SignedIn>);

struct Shared {
    policy: Arc<Policy>,
    transport: Transport,
    settings: OutboundSettings,
    /// Kept for the cards that they hold.
    remotes: Cache<Route, Remote>,
    /// Kept for their connections, which all people share.
    external_links: Cache<SpiffeId, Https>,
    person_tokens: PersonTokens,
    subjects: Subjects,
    denials: Arc<Denials>,
}

/// Limits on calls to other agents.
#[derive(Debug, Clone)]
pub struct OutboundSettings {
    call_timeout: Duration,
    remote: RemoteSettings,
    bindings: HashMap<SpiffeId, Binding>,
    message_signing: Option<crate::MessageSigning>,
    authority: Option<Arc<dyn crate::handoff::Authority>>,
    observers: Vec<Arc<dyn weave_guard::observe::Observer>>,
    discovery: Option<Arc<dyn crate::Discovery>>,
}

impl Default for OutboundSettings {
    fn default() -> Self {
        Self {
            call_timeout: Duration::from_secs(30),
            remote: RemoteSettings::default(),
            bindings: HashMap::new(),
            message_signing: None,
            authority: None,
            observers: Vec::new(),
            discovery: None,
        }
    }
}

impl OutboundSettings {
    /// How long [`Outbound::call`] waits for a result, unless the call says otherwise; 30 seconds by default.
    /// A task's call does not count the time that its callee waits for a person.
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        Self { call_timeout, ..self }
    }

    /// Who mints our handoff tokens; by default they are of the built-in kind.
    pub fn authority(self, authority: Arc<dyn crate::handoff::Authority>) -> Self {
        Self { authority: Some(authority), ..self }
    }

    /// Who says which agents there are, for [`Outbound::discover`] and for calls by tag.
    pub fn discovery(self, discovery: Arc<dyn crate::Discovery>) -> Self {
        Self { discovery: Some(discovery), ..self }
    }

    /// Tells `observer` of each call and its decision. An agent's own are told already.
    pub fn observer(mut self, observer: Arc<dyn weave_guard::observe::Observer>) -> Self {
        self.observers.push(observer);
        self
    }

    /// Limits on replies and on resuming.
    pub fn remote(self, remote: RemoteSettings) -> Self {
        Self { remote, ..self }
    }

    /// Signs sends to agents whose card asks for it.
    pub fn message_signing(self, signing: crate::MessageSigning) -> Self {
        Self { message_signing: Some(signing), ..self }
    }

    /// Like [`message_signing`](Self::message_signing), unless a secret was given already.
    pub fn or_message_signing(self, signing: crate::MessageSigning) -> Self {
        Self { message_signing: self.message_signing.or(Some(signing)), ..self }
    }

    /// Speaks only `binding` to `peer`, in place of the first on its card.
    pub fn binding(mut self, peer: SpiffeId, binding: Binding) -> Self {
        self.bindings.insert(peer, binding);
        self
    }
}

impl Outbound {
    /// Calls made as `roster`'s own ID, which `transport` must present.
    pub fn new(enforcer: Enforcer, transport: Transport, roster: Roster, settings: OutboundSettings) -> Self {
        let policy = Policy::new(transport.identity().clone(), enforcer, roster, settings.observers.clone());
        let shared = Shared {
            denials: Denials::new(policy.clone()),
            policy,
            transport,
            settings,
            remotes: Cache::new(REMEMBERED_AGENTS),
            external_links: Cache::new(REMEMBERED_AGENTS),
            person_tokens: PersonTokens::default(),
            subjects: Subjects::default(),
        };
        Self(Arc::new(shared), None)
    }

    /// The same calls, made for a person who has signed in with us. Only agents that list us as a gateway take them.
    #[must_use]
    pub fn for_user(&self, user: User) -> Self {
        self.for_user_until(user, Timestamp::from_unix_millis(i64::MAX))
    }

    /// Like [`for_user`](Self::for_user), and no chain for them outlasts `until`.
    #[must_use]
    pub fn for_user_until(&self, user: User, until: Timestamp) -> Self {
        Self(self.0.clone(), Some(SignedIn { user, until }))
    }

    /// Who we are.
    pub fn id(&self) -> &SpiffeId {
        self.0.policy.roster().own_id()
    }

    /// Our SVID and the trust bundles.
    pub fn identity(&self) -> &Identity {
        self.0.transport.identity()
    }

    /// The names of other agents.
    pub fn roster(&self) -> &Arc<Roster> {
        self.0.policy.roster()
    }

    /// Calls a capability of `target`, a name, a SPIFFE ID or [`tag:TAG`](Self::choose), and gives its output.
    ///
    /// A string goes as text, and any other input as data. Nothing is sent until the call is awaited.
    pub fn call<I: Serialize + ?Sized, O: DeserializeOwned>(
        &self,
        target: &str,
        capability: &str,
        input: &I,
    ) -> PendingCall<O> {
        PendingCall::new(self, target, capability, input)
    }

    /// Every A2A operation on `target`. These wait as long as the task takes; bound them as you see fit.
    pub fn client(&self, target: &str) -> Result<Client, CallError> {
        Ok(self.guarded(self.route(target)?))
    }

    /// Like [`client`](Self::client), for a target whose name is resolved already.
    pub fn client_of(&self, target: SpiffeId) -> Client {
        self.guarded(self.route_to(target))
    }

    /// Like [`client`](Self::client), but speaks only `binding`, whatever the settings or the card prefer.
    pub fn client_with(&self, target: &str, binding: Binding) -> Result<Client, CallError> {
        Ok(self.guarded(Route { binding: Some(binding), ..self.route(target)? }))
    }

    /// The public card of `target`, fresh and as published, so that its signatures can be checked.
    pub async fn card_bytes(&self, target: &str) -> Result<Bytes, CallError> {
        Ok(self.0.remote(&self.route(target)?).card_bytes().await?)
    }

    /// Proves that `target` is there, is who it should be and accepts our identity. No A2A request is made.
    ///
    /// An external peer has no identity to prove, so it is an error.
    pub async fn ping(&self, target: &str) -> Result<VerifiedPeer, CallError> {
        let target = self.0.policy.roster().resolve(target)?;
        if let Some(peer) = self.0.policy.roster().external(&target) {
            let problem =
                format!("`{}` is an external peer, with no SPIFFE identity; ask for its card", peer.name());
            return Err(Error::new(ErrorKind::UnsupportedOperation, problem).into());
        }
        let connected = self.0.transport.connect(&target).await;
        connected.map_err(|error| Error::new(link::kind(&error), error.to_string()).into())
    }

    /// Asks `target` how it is. Policy decides at both ends, on the operation `GetHealth`.
    pub async fn health(&self, target: &str) -> Result<Health, CallError> {
        Ok(self.client(target)?.custom(CustomRequest::new(GET_HEALTH, &json!({}))?).await?)
    }

    fn route(&self, target: &str) -> Result<Route, CallError> {
        Ok(self.route_to(self.0.policy.roster().resolve(target)?))
    }

    fn route_to(&self, target: SpiffeId) -> Route {
        Route { binding: self.0.settings.bindings.get(&target).copied(), target }
    }

    fn guarded(&self, route: Route) -> Client {
        self.client_for(route, CallOptions::default())
    }

    fn client_for(&self, route: Route, options: CallOptions) -> Client {
        Client::new(self.guard(route, options))
    }

    fn guard(&self, route: Route, options: CallOptions) -> OutboundGuard {
        let options = CallOptions { signed_in: self.1.clone(), ..options };
        OutboundGuard { outbound: self.0.clone(), remote: self.0.remote(&route), route, options }
    }

    /// A client whose sends extend a task's chain.
    pub fn client_under(&self, target: &str, parent_task: Arc<ParentTask>) -> Result<Client, CallError> {
        Ok(self.client_for(
            self.route(target)?,
            CallOptions { parent_task: Some(parent_task), ..CallOptions::default() },
        ))
    }

    /// What decides and audits our calls.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.0.policy
    }

    /// What carries them.
    pub fn transport(&self) -> &Transport {
        &self.0.transport
    }
}

impl std::fmt::Debug for Outbound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Outbound").field("id", self.id()).finish_non_exhaustive()
    }
}
