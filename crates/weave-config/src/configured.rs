use std::{fmt, net::SocketAddr, path::Path, sync::Arc};

use weave_a2a::Extension;
use weave_agent::{AgentBuilder, Capabilities, Capability, ReplayReport, RunningAgent};
use weave_authz::{AuditLog, Authorizer};
use weave_identity::IdentityProvider;
use weave_tasks::{Records, TaskLog};
#[cfg(feature = "prometheus")]
use weave_telemetry::metrics::MetricsListener;
use weave_transport::Resolver;

use crate::{Config, ConfigError, SetupError, config::Injected, replay_check};

/// An agent that has its configuration and has not started yet.
///
/// A provider given here replaces the configured one, which is then never contacted or opened.
#[must_use = "an agent does nothing until it is started or run"]
pub struct Agent {
    config: Config,
    capabilities: Vec<Capability>,
    adjustments: Vec<Adjustment>,
    injected: Injected,
}

type Adjustment = Box<dyn FnOnce(AgentBuilder) -> AgentBuilder + Send + Sync>;

impl Agent {
    /// An agent configured by [`Config::from_file`].
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Config::from_file(path).map(Self::from_config)
    }

    /// An agent configured by [`Config::from_value`].
    pub fn from_value(value: serde_json::Value) -> Result<Self, ConfigError> {
        Config::from_value(value).map(Self::from_config)
    }

    /// An agent with no capabilities yet.
    pub fn from_config(config: Config) -> Self {
        Self { config, capabilities: Vec::new(), adjustments: Vec::new(), injected: Injected::default() }
    }

    /// The agent's settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Adds a capability. Two of one name are an error at the start.
    pub fn capability(mut self, capability: Capability) -> Self {
        self.capabilities.push(capability);
        self
    }

    /// Adds the capabilities of a value, such as one with a `#[capabilities]` block.
    pub fn capabilities(mut self, capabilities: impl Capabilities) -> Self {
        self.capabilities.extend(capabilities.into_capabilities());
        self
    }

    /// Declares an A2A extension on the card, and applies it to the calls that activate it.
    pub fn extension(mut self, extension: impl Extension) -> Self {
        self.adjustments.push(Box::new(|builder| builder.extension(extension)));
        self
    }

    /// Adds a check of your own to the guard. See [`AgentBuilder::stage`].
    pub fn stage(mut self, stage: impl weave_agent::Stage) -> Self {
        self.adjustments.push(Box::new(|builder| builder.stage(stage)));
        self
    }

    /// Tells `observer` of each request, decision, task and call.
    pub fn observer(mut self, observer: Arc<dyn weave_agent::Observer>) -> Self {
        self.adjustments.push(Box::new(|builder| builder.observer(observer)));
        self
    }

    /// Gives every task this value, which `Context::provided` finds by its type. An `Ai` replaces the configured one.
    pub fn provide<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.adjustments.push(Box::new(|builder| builder.provide(value)));
        self
    }

    /// Listens at `address`, in place of `server.host` and `server.port`.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.adjustments.push(Box::new(move |builder| builder.listen(address)));
        self
    }

    /// Takes SVIDs from `provider`. They must still have the configured ID.
    pub fn identity_provider(mut self, provider: Arc<dyn IdentityProvider>) -> Self {
        self.injected.identity_provider = Some(provider);
        self
    }

    /// Lets `authorizer` decide calls. The configured mode still applies.
    pub fn authorizer(mut self, authorizer: Arc<dyn Authorizer>) -> Self {
        self.injected.authorizer = Some(authorizer);
        self
    }

    /// Lets what `wrap` makes of the authorizer, configured or given, decide in its place. A later wrapper goes
    /// around an earlier one.
    pub fn wrap_authorizer(
        mut self,
        wrap: impl FnOnce(Arc<dyn Authorizer>) -> Arc<dyn Authorizer> + Send + Sync + 'static,
    ) -> Self {
        self.injected.authorizer_wrappers.push(Box::new(wrap));
        self
    }

    /// Writes decisions to `log`.
    pub fn audit_log(mut self, log: AuditLog) -> Self {
        self.injected.audit_log = Some(log);
        self
    }

    /// Finds peers' addresses through `resolver`. Their names still come from the configuration.
    pub fn resolver(mut self, resolver: Arc<dyn Resolver>) -> Self {
        self.injected.resolver = Some(resolver);
        self
    }

    /// Leaves the `hub` section out, so that a test of the agent does not reach its real hub.
    pub fn without_hub(self) -> Self {
        Self { config: self.config.without_hub(), ..self }
    }

    /// Keeps tasks in `log`. The configured store is still opened, unless [`records`](Self::records) are given too.
    pub fn task_log(mut self, log: Arc<dyn TaskLog>) -> Self {
        self.injected.task_log = Some(log);
        self
    }

    /// Keeps the agent's memory in `records`.
    pub fn records(mut self, records: Arc<dyn Records>) -> Self {
        self.injected.records = Some(records);
        self
    }

    /// Serves metrics and probes on `listener`, which other agents may share, whatever `observability.metrics`
    /// says of a port.
    #[cfg(feature = "prometheus")]
    pub fn metrics_listener(mut self, listener: MetricsListener) -> Self {
        self.injected.metrics_listener = Some(listener);
        self
    }

    /// Takes the one of `listeners` that was opened for its configured address, or adds it to them.
    #[cfg(feature = "prometheus")]
    pub(crate) async fn sharing_metrics(
        mut self,
        listeners: &mut std::collections::HashMap<SocketAddr, MetricsListener>,
    ) -> Result<Self, ConfigError> {
        if let (None, Some(address)) = (&self.injected.metrics_listener, self.config.metrics_addr()) {
            if !listeners.contains_key(&address) {
                listeners.extend(self.config.metrics_listener().await?.map(|opened| (address, opened)));
            }
            self.injected.metrics_listener = listeners.get(&address).cloned();
        }
        Ok(self)
    }

    /// Loads the policy, gets the identity, opens the store and begins to serve.
    pub async fn start(self) -> Result<RunningAgent, SetupError> {
        Ok(self.builder().await?.start().await?)
    }

    /// Replays the open tasks' journals against these capabilities, and lists the tasks that would be held. It only
    /// reads the store, which a running agent may be using. See [`AgentBuilder::check_replay`].
    pub async fn check_replay(self) -> Result<ReplayReport, SetupError> {
        Ok(self.builder_for_replay().await?.check_replay().await?)
    }

    /// Serves until SIGINT or SIGTERM, then drains and stops.
    ///
    /// It logs as `observability.logging` says, unless a `tracing` subscriber is installed. With
    /// `WEAVE_CHECK_REPLAY=1` it prints the result of [`check_replay`](Self::check_replay) instead, and serves nothing.
    pub async fn run(self) -> weave_agent::Result<()> {
        if replay_check::is_asked_for() {
            return replay_check::conclude(&[(
                self.config.name().to_owned(),
                Box::pin(self.check_replay()).await?,
            )]);
        }
        self.config.install_logging();
        let outcome = async { self.builder().await?.run().await.map_err(SetupError::from) }.await;
        crate::logs::flush().await;
        Ok(outcome?)
    }

    pub(crate) async fn builder(self) -> Result<AgentBuilder, SetupError> {
        replay_check::refuse_start()?;
        let builder = self.config.agent(self.capabilities, self.injected).await?;
        let builder = self.config.serving_hub(builder);
        Ok(self.adjustments.into_iter().fold(builder, |builder, adjust| adjust(builder)))
    }

    pub(crate) async fn builder_for_replay(self) -> Result<AgentBuilder, SetupError> {
        let builder = self.config.agent_for_replay(self.capabilities, self.injected).await?;
        Ok(self.adjustments.into_iter().fold(builder, |builder, adjust| adjust(builder)))
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("config", &self.config).finish_non_exhaustive()
    }
}
