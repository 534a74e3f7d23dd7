use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::Uri;
use weave_a2a::Extension;
use weave_authz::Enforcer;
use weave_id::SpiffeId;
use weave_identity::{Identity, IdentityError};
use weave_tasks::{Engine, Limits, MemoryRecords, MemoryStore, Records, TaskLog};
use weave_transport::{Listener, ServerSettings, Transport};

use crate::{
    ApprovalWebhook, ApprovalWebhookError, Approvals, Authority, Capabilities, Capability, Outbound,
    OutboundSettings, PushSettings, Roster, RunningAgent,
    capability::Registry,
    card::{self, Profile},
    checkpoint::Checkpoint,
    context::Services,
    executor::Capable,
    extensions::{Extensions, Offer},
    handoff::{self, Handoffs},
    inbound::Guard,
    message_signing,
    push::HttpWebhooks,
    running::StopSignals,
    signing::OwnCard,
};

/// An agent that has not started. What security rests on is given to [`new`](Self::new); the rest has defaults.
#[must_use]
pub struct AgentBuilder {
    profile: Profile,
    identity: Identity,
    enforcer: Enforcer,
    transport: Transport,
    roster: Roster,
    capabilities: Vec<Capability>,
    extensions: Vec<Offer>,
    address: SocketAddr,
    public_url: Option<String>,
    server_settings: ServerSettings,
    max_body_bytes: Option<usize>,
    v0_3_card: bool,
    agentvault: bool,
    push: Option<PushSettings>,
    approval_webhook: Option<ApprovalWebhook>,
    body_timeout: Option<Duration>,
    task_log: Arc<dyn TaskLog>,
    records: Arc<dyn Records>,
    task_limits: Limits,
    drain_timeout: Duration,
    outbound_settings: OutboundSettings,
    message_signing: Option<crate::MessageSigning>,
    authority: Option<Arc<dyn Authority>>,
}

/// Why an agent did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// Two capabilities share a name.
    #[error("two capabilities are named `{0}`")]
    DuplicateCapability(String),
    /// A capability cannot be offered as declared.
    #[error("capability {name:?}: {problem}")]
    #[non_exhaustive]
    InvalidCapability {
        /// Its name.
        name: String,
        /// What is wrong.
        problem: String,
    },
    /// Two extensions share a URI.
    #[error("two extensions have the URI {0}")]
    DuplicateExtension(String),
    /// No caller could name an extension in a header.
    #[error("the extension URI {0:?} must have a scheme, and be ASCII with no space or comma")]
    ExtensionUri(String),
    /// The public URL is not a scheme and an authority.
    #[error("the public URL {0:?} must be like https://host:port; TLS ends at the agent, so it has no path")]
    PublicUrl(String),
    /// The roster was made for another agent.
    #[error("the roster belongs to {0}, not to this agent")]
    ForeignRoster(SpiffeId),
    /// The agent has no valid SVID.
    #[error(transparent)]
    Identity(#[from] IdentityError),
    /// Approval requests could not be announced.
    #[error(transparent)]
    ApprovalWebhook(#[from] ApprovalWebhookError),
    /// The process may not catch signals.
    #[error("cannot catch SIGINT and SIGTERM")]
    Signals(#[source] io::Error),
    /// The port could not be opened.
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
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
            profile: Profile { name: name.into(), description: String::new(), version: "1.0.0".into() },
            roster: Roster::new(identity.id().clone()),
            identity,
            enforcer,
            transport,
            capabilities: Vec::new(),
            extensions: Vec::new(),
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            public_url: None,
            server_settings: ServerSettings::default(),
            max_body_bytes: None,
            v0_3_card: false,
            agentvault: false,
            push: Some(PushSettings::default()),
            approval_webhook: None,
            body_timeout: None,
            task_log: Arc::new(MemoryStore::default()),
            records: Arc::new(MemoryRecords::default()),
            task_limits: Limits::default(),
            drain_timeout: Duration::from_secs(30),
            outbound_settings: OutboundSettings::default(),
            message_signing: None,
            authority: None,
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

    /// Offers an extension on the card, for callers to activate.
    pub fn extension(mut self, extension: impl Extension) -> Self {
        self.extensions.push(Offer::new(extension));
        self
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

    /// Where tasks are kept; in memory by default.
    pub fn task_log(self, task_log: Arc<dyn TaskLog>) -> Self {
        Self { task_log, ..self }
    }

    /// Where the agent's memory is kept; in this process by default.
    pub fn records(self, records: Arc<dyn Records>) -> Self {
        Self { records, ..self }
    }

    /// Limits on tasks.
    pub fn task_limits(self, task_limits: Limits) -> Self {
        Self { task_limits, ..self }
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
    pub fn message_signing(self, signing: crate::MessageSigning) -> Self {
        Self { message_signing: Some(signing), ..self }
    }

    /// Starts, and serves [until a signal](RunningAgent::run_until_signal).
    pub async fn run(self) -> Result<(), StartError> {
        // Caught first, so that a signal sent as soon as the port is open still drains.
        let signals = StopSignals::catch().map_err(StartError::Signals)?;
        self.start().await?.run_until(signals).await;
        Ok(())
    }

    /// Checks the capabilities and the identity, then listens.
    pub async fn start(mut self) -> Result<RunningAgent, StartError> {
        let id = self.identity.id();
        if self.roster.own_id() != id {
            return Err(StartError::ForeignRoster(self.roster.own_id().clone()));
        }
        let takes_handoffs = handoff::declaration(&self.capabilities, self.authority.is_some())?;
        if let Some(authority) = &self.authority {
            self.outbound_settings = self.outbound_settings.authority(authority.clone());
        }
        let signatures = self.message_signing.map(|signing| {
            self.extensions.push(Offer::new(message_signing::Declaration));
            self.outbound_settings.message_signing.get_or_insert_with(|| signing.clone());
            message_signing::SignatureCheck { signing, nonces: self.records.clone() }
        });
        let registry = Registry::new(self.capabilities)?;
        let extensions = Extensions::new(self.extensions)?;
        let public_url = self.public_url.map(origin).transpose()?;
        self.approval_webhook.iter().try_for_each(ApprovalWebhook::check)?;
        self.identity.svid()?;
        let listener = (Listener::bind(self.address, self.identity.clone(), self.server_settings).await)
            .map_err(|error| StartError::Listen(self.address, error))?;
        let url = public_url.unwrap_or_else(|| url_of(listener.local_addr()));

        let outbound =
            Outbound::new(self.enforcer.clone(), self.transport, self.roster, self.outbound_settings);
        let checkpoint =
            Arc::new(Checkpoint { enforcer: self.enforcer, roster: outbound.roster().clone(), registry });
        let mut card =
            card::build(&self.profile, id, &url, &checkpoint.registry, &extensions, self.push.is_some());
        card.capabilities.extensions.extend(takes_handoffs);
        let executor = Capable {
            services: Arc::new(Services {
                outbound: outbound.clone(),
                approval_webhook: self.approval_webhook,
                checkpoint: checkpoint.clone(),
                ledger: crate::Ledger::new(self.records.clone()),
                records: self.records,
            }),
            webhooks: self.push.map(|push| HttpWebhooks::new(push, checkpoint.clone())),
        };
        let Services { records, ledger, .. } = &*executor.services;
        let guard = Arc::new(Guard {
            handoffs: (self.authority).map(|authority| Handoffs {
                authority,
                records: records.clone(),
                ledger: ledger.clone(),
            }),
            card: OwnCard::new(card, self.identity.clone()),
            extensions,
            signatures,
            engine: Engine::new(executor, self.task_log, self.task_limits),
            checkpoint,
        });
        let mut bindings = weave_a2a::Server::new(guard.clone())
            .custom_methods(Approvals::METHODS)
            .v0_3_card(self.v0_3_card)
            .agentvault(self.agentvault);
        if let Some(limit) = self.max_body_bytes {
            bindings = bindings.max_body_bytes(limit);
        }
        if let Some(limit) = self.body_timeout {
            bindings = bindings.body_timeout(limit);
        }
        let bindings = Arc::new(bindings);
        let server = listener.serve(move |peer, request| {
            let bindings = bindings.clone();
            async move { bindings.respond(peer, request).await }
        });
        tracing::info!(address = %server.local_addr(), spiffe_id = %id, "listening");
        Ok(RunningAgent::new(self.identity, guard, outbound, server, self.drain_timeout))
    }
}

impl std::fmt::Debug for AgentBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AgentBuilder").field("id", self.identity.id()).finish_non_exhaustive()
    }
}

fn origin(url: String) -> Result<String, StartError> {
    let is_origin = url.parse::<Uri>().is_ok_and(|uri| {
        uri.scheme_str() == Some("https") && uri.path() == "/" && !url.contains(['?', '#', '@'])
    });
    if is_origin { Ok(url.trim_end_matches('/').to_owned()) } else { Err(StartError::PublicUrl(url)) }
}

fn url_of(address: SocketAddr) -> String {
    if !address.ip().is_unspecified() {
        return format!("https://{address}");
    }
    tracing::warn!(
        "no public URL is set, so the card says localhost; clients that follow it need server.public_url"
    );
    format!("https://localhost:{}", address.port())
}
