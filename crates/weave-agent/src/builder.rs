use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use weave_a2a::{Binding, Extension};
use weave_authz::Enforcer;
use weave_client::{OutboundSettings, handoff::Authority};
use weave_guard::{Roster, Stage};
use weave_id::{PeerPattern, Principal, SpiffeId, User};
use weave_identity::Identity;
use weave_tasks::{Limits, MemoryRecords, MemoryStore, Records, TaskLog};
use weave_transport::{Listener, ServerSettings, Transport};

use crate::{
    ApprovalWebhook, Capabilities, Capability, PushSettings, StartError,
    approvals::SvidHolders,
    card::{DEFAULT_VERSION, Profile},
    extensions::OfferedExtension,
    worker::WorkerFactory,
};

/// An agent that has not started. What security rests on is given to [`new`](Self::new); the rest has defaults.
#[must_use]
pub struct AgentBuilder {
    pub(crate) profile: Profile,
    pub(crate) identity: Identity,
    pub(crate) enforcer: Enforcer,
    pub(crate) transport: Transport,
    pub(crate) roster: Roster,
    pub(crate) capabilities: Vec<Capability>,
    pub(crate) extensions: Vec<OfferedExtension>,
    pub(crate) operations: Vec<Arc<dyn weave_guard::Operations>>,
    pub(crate) services: crate::BackgroundServices,
    pub(crate) observers: Vec<Arc<dyn weave_guard::observe::Observer>>,
    pub(crate) address: SocketAddr,
    pub(crate) public_url: Option<String>,
    pub(crate) server_settings: ServerSettings,
    pub(crate) max_body_bytes: Option<usize>,
    pub(crate) v0_3_card: bool,
    pub(crate) card_bindings: Option<Vec<Binding>>,
    pub(crate) agentvault: bool,
    pub(crate) push: Option<PushSettings>,
    pub(crate) approval_webhook: Option<ApprovalWebhook>,
    pub(crate) svid_holders: SvidHolders,
    pub(crate) body_timeout: Option<Duration>,
    pub(crate) task_log: Arc<dyn TaskLog>,
    pub(crate) records: Arc<dyn Records>,
    pub(crate) task_limits: Limits,
    pub(crate) operators: crate::backend::Operators,
    pub(crate) gateways: Vec<PeerPattern>,
    pub(crate) drain_timeout: Duration,
    pub(crate) outbound_settings: OutboundSettings,
    pub(crate) message_signing: Option<weave_client::MessageSigning>,
    pub(crate) authority: Option<Arc<dyn Authority>>,
    pub(crate) caller_limits: weave_guard::CallerLimits,
    pub(crate) worker: Option<Box<dyn WorkerFactory>>,
    pub(crate) stages: Vec<Arc<dyn Stage>>,
    pub(crate) provided: http::Extensions,
}

impl AgentBuilder {
    /// An agent that is `identity`, asks `enforcer` about every call, and calls others through `transport`.
    pub fn new(
        name: impl Into<String>,
        identity: Identity,
        enforcer: Enforcer,
        transport: Transport,
    ) -> Self {
        Self {
            profile: Profile {
                name: name.into(),
                description: String::new(),
                version: DEFAULT_VERSION.into(),
            },
            roster: Roster::new(identity.id().clone()),
            identity,
            enforcer,
            transport,
            capabilities: Vec::new(),
            extensions: Vec::new(),
            operations: Vec::new(),
            services: crate::BackgroundServices::default(),
            observers: Vec::new(),
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            public_url: None,
            server_settings: ServerSettings::default(),
            max_body_bytes: None,
            v0_3_card: false,
            card_bindings: None,
            agentvault: false,
            push: Some(PushSettings::default()),
            approval_webhook: None,
            svid_holders: SvidHolders::new(),
            body_timeout: None,
            task_log: Arc::new(MemoryStore::default()),
            records: Arc::new(MemoryRecords::default()),
            task_limits: Limits::default(),
            operators: Default::default(),
            gateways: Vec::new(),
            drain_timeout: Duration::from_secs(30),
            outbound_settings: OutboundSettings::default(),
            message_signing: None,
            authority: None,
            caller_limits: weave_guard::CallerLimits::default(),
            worker: None,
            stages: Vec::new(),
            provided: http::Extensions::new(),
        }
    }

    /// Says what the agent does, on its card.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.profile.description = description.into();
        self
    }

    /// The version on its card; `1.0.0` by default.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.profile.version = version.into();
        self
    }

    /// Adds a capability.
    pub fn capability(mut self, capability: Capability) -> Self {
        self.capabilities.push(capability);
        self
    }

    /// Adds several capabilities.
    pub fn capabilities(mut self, capabilities: impl Capabilities) -> Self {
        self.capabilities.extend(capabilities.into_capabilities());
        self
    }

    /// Gives every task this value, which [`Context::provided`](crate::Context::provided) finds by its type.
    pub fn provide<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.provided.insert(value);
        self
    }

    /// Has something else than capabilities do the work of the agent's tasks, as a sidecar does.
    pub fn worker(self, worker: impl WorkerFactory) -> Self {
        Self { worker: Some(Box::new(worker)), ..self }
    }

    /// Adds a check of your own to the guard. Stages run in the order in which they are added, after Weave's own
    /// checks and before a handoff's token is used up.
    pub fn stage(mut self, stage: impl Stage) -> Self {
        self.stages.push(Arc::new(stage));
        self
    }

    /// Offers an extension on the card, for callers to activate.
    pub fn extension(mut self, extension: impl Extension) -> Self {
        self.extensions.push(OfferedExtension::new(extension));
        self
    }

    /// Serves methods beside A2A's, behind the same guard.
    pub fn operations(mut self, operations: impl weave_guard::Operations) -> Self {
        self.operations.push(Arc::new(operations));
        self
    }

    /// Tells `observer` of the agent's decisions, requests, tasks and calls. There may be several.
    pub fn observer(mut self, observer: Arc<dyn weave_guard::observe::Observer>) -> Self {
        self.observers.push(observer);
        self
    }

    /// Runs `service` beside the agent, from its start to its stop.
    pub fn service(self, service: impl crate::BackgroundService) -> Self {
        Self { services: self.services.with(service), ..self }
    }

    /// Adds several services.
    pub fn companions(self, services: crate::BackgroundServices) -> Self {
        Self { services: self.services.and(services), ..self }
    }

    /// The names and standing of other agents.
    pub fn roster(self, roster: Roster) -> Self {
        Self { roster, ..self }
    }

    /// Where to listen; a free port on loopback by default.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// Where callers reach the agent, for its card; by default where it listens.
    pub fn public_url(self, url: impl Into<String>) -> Self {
        Self { public_url: Some(url.into()), ..self }
    }

    /// Limits on connections.
    pub fn server_settings(self, server_settings: ServerSettings) -> Self {
        Self { server_settings, ..self }
    }

    /// The largest request body; 4 MiB by default.
    pub fn max_body_bytes(self, limit: usize) -> Self {
        Self { max_body_bytes: Some(limit), ..self }
    }

    /// How long a request body may take to arrive; ten seconds by default.
    pub fn body_timeout(self, limit: Duration) -> Self {
        Self { body_timeout: Some(limit), ..self }
    }

    /// Adds to the card the members that A2A 0.3 clients need, and that strict 1.0 readers refuse.
    pub fn v0_3_card(self, v0_3_card: bool) -> Self {
        Self { v0_3_card, ..self }
    }

    /// Lists only these bindings on the card, in this order; by default all. Every binding is still served.
    ///
    /// JSON-RPC 1.0 must be among them, since Weave's own operations use it.
    pub fn card_bindings(self, bindings: impl IntoIterator<Item = Binding>) -> Self {
        Self { card_bindings: Some(bindings.into_iter().collect()), ..self }
    }

    /// Also serves AgentVault's dialect.
    pub fn agentvault(self, agentvault: bool) -> Self {
        Self { agentvault, ..self }
    }

    /// Where webhooks may point; by default, public HTTPS addresses. `None` turns push notifications off.
    pub fn push(self, push: Option<PushSettings>) -> Self {
        Self { push, ..self }
    }

    /// Announces each approval request there.
    pub fn approval_webhook(self, webhook: ApprovalWebhook) -> Self {
        Self { approval_webhook: Some(webhook), ..self }
    }

    /// Says which person holds an SVID, so that approvals take the two for one. It gives the SVID no right.
    pub fn svid_holder(mut self, svid: SpiffeId, person: User) -> Self {
        self.svid_holders.insert(svid, person);
        self
    }

    /// Where tasks are kept; in memory by default.
    pub fn task_log(self, task_log: Arc<dyn TaskLog>) -> Self {
        Self { task_log, ..self }
    }

    /// Where the agent's memory is kept; in this process by default.
    pub fn records(self, records: Arc<dyn Records>) -> Self {
        Self { records, ..self }
    }

    /// Limits on each caller's rate and concurrency.
    pub fn caller_limits(self, caller_limits: weave_guard::CallerLimits) -> Self {
        Self { caller_limits, ..self }
    }

    /// Holds callers to `quota` in whichever of rate and concurrency the limits given so far leave at the default.
    pub fn fallback_quota(self, quota: weave_guard::CallerQuota) -> Self {
        Self { caller_limits: self.caller_limits.or(quota), ..self }
    }

    /// Who the agent is.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The [`records`](Self::records) given so far, for operations that keep state beside the agent's.
    pub fn record_store(&self) -> &Arc<dyn Records> {
        &self.records
    }

    /// Limits on tasks.
    pub fn task_limits(self, task_limits: Limits) -> Self {
        Self { task_limits, ..self }
    }

    /// Lets those who fit these patterns list, inspect, cancel, rerun and erase every owner's tasks, as far as policy
    /// allows. By default nobody may.
    pub fn operators(mut self, patterns: impl IntoIterator<Item = Principal>) -> Self {
        self.operators.listed.extend(patterns);
        self
    }

    /// Lets the [operators](Self::operators) who fit these patterns see payloads too.
    pub fn payload_readers(mut self, patterns: impl IntoIterator<Item = Principal>) -> Self {
        self.operators.payload_readers.extend(patterns);
        self
    }

    /// Believes the agents that fit these patterns when they say that a person has signed in. By default none is.
    pub fn gateways(mut self, patterns: impl IntoIterator<Item = PeerPattern>) -> Self {
        self.gateways.extend(patterns);
        self
    }

    /// How long a stop waits for running tasks; 30 seconds by default.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Self {
        Self { drain_timeout, ..self }
    }

    /// Limits on calls to other agents.
    pub fn outbound_settings(self, outbound_settings: OutboundSettings) -> Self {
        Self { outbound_settings, ..self }
    }

    /// Who decides the handoffs that the agent takes, and mints the tokens of those that it asks for.
    pub fn authority(self, authority: Arc<dyn Authority>) -> Self {
        Self { authority: Some(authority), ..self }
    }

    /// Refuses sends that are not signed with this secret. It also signs the agent's own calls, unless the
    /// outbound settings have another.
    pub fn message_signing(self, signing: weave_client::MessageSigning) -> Self {
        Self { message_signing: Some(signing), ..self }
    }

    /// Lets its parts take what they need, before any task is taken up.
    pub(crate) async fn prepare(&mut self) -> Result<(), StartError> {
        if let Some(worker) = &mut self.worker {
            worker.prepare().await?;
        }
        self.services.prepare().await
    }

    pub(crate) async fn bind(&self) -> Result<Listener, StartError> {
        self.identity.svid()?;
        (Listener::bind(self.address, self.identity.clone(), self.server_settings.clone()).await)
            .map_err(|error| StartError::Listen(self.address, error))
    }
}

impl std::fmt::Debug for AgentBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AgentBuilder").field("id", self.identity.id()).finish_non_exhaustive()
    }
}
