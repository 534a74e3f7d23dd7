//! Puts the sections' providers together into an enforcer, a client or an agent.

use std::{sync::Arc, time::Duration};

use weave_agent::{AgentBuilder, Authority, Capability, MessageSigning, Outbound, OutboundSettings};
use weave_authz::{AuditLog, Authorizer, Enforcer, Mode, Rules};
use weave_identity::{Federated, Identity, IdentityError, IdentityProvider};
use weave_sidecar::SidecarBuilder;
use weave_tasks::{Records, TaskLog};
use weave_telemetry::logs::LogSettings;
use weave_transport::{Resolver, Transport};

use super::{
    Config,
    member::{Callees, Surroundings},
    sections::{PolicyContext, PolicyUse, Sections},
};
use crate::{ConfigError, SetupError};

/// Providers that stand in for the configured ones, which are then never made.
#[derive(Default)]
pub(crate) struct Injected {
    pub(crate) identity_provider: Option<Arc<dyn IdentityProvider>>,
    pub(crate) authorizer: Option<Arc<dyn Authorizer>>,
    pub(crate) authorizer_wrappers: Vec<WrapAuthorizer>,
    pub(crate) audit_log: Option<AuditLog>,
    pub(crate) resolver: Option<Arc<dyn Resolver>>,
    pub(crate) task_log: Option<Arc<dyn TaskLog>>,
    pub(crate) records: Option<Arc<dyn Records>>,
    #[cfg(feature = "prometheus")]
    pub(crate) metrics_listener: Option<weave_telemetry::metrics::MetricsListener>,
}

type WrapAuthorizer = Box<dyn FnOnce(Arc<dyn Authorizer>) -> Arc<dyn Authorizer> + Send + Sync>;

impl Config {
    /// The configured policy, mode and audit log. This opens the audit file.
    pub fn enforcer(&self) -> Result<Enforcer, ConfigError> {
        self.enforcer_from(self.policy_context(PolicyUse::Enforce), None, None)
    }

    /// The configured policy and mode, with decisions written to `audit`.
    pub fn enforcer_with(&self, audit: AuditLog) -> Result<Enforcer, ConfigError> {
        self.enforcer_from(self.policy_context(PolicyUse::Enforce), None, Some(audit))
    }

    /// A client that calls other agents with this identity and under this policy. Nothing listens.
    ///
    /// With a `hub` section it learns who is suspended before it returns, and follows that for as long as it lives.
    pub async fn outbound(&self) -> Result<Outbound, SetupError> {
        self.outbound_to(Callees::Any).await
    }

    /// The configured identity, once it has an SVID.
    pub async fn identity(&self) -> Result<Identity, SetupError> {
        self.identity_from(None).await
    }

    /// Writes no file. It also tells what is wrong with any bundle endpoint.
    pub(super) async fn identity_within(
        &self,
        patience: Duration,
    ) -> Result<(Identity, Vec<IdentityError>), SetupError> {
        let section = &self.sections.identity;
        let provider =
            self.blamed(section.prepare(&self.id, self.directory()))?.within(patience).open().await?;
        let endpoints = self.blamed(section.endpoints(self.directory()))?;
        let federated = Box::pin(Federated::inspect(provider, endpoints, self.partners_folder())).await?;
        let problems = federated.problems();
        Ok((self.identity_from(Some(Arc::new(federated))).await?, problems))
    }

    pub(super) async fn outbound_to(&self, callees: Callees) -> Result<Outbound, SetupError> {
        let context = self.policy_context(PolicyUse::Enforce);
        let enforcer = self.enforcer_from(context.clone(), None, None)?;
        let settings =
            self.authority()?.into_iter().fold(self.outbound_settings(), OutboundSettings::authority);
        let settings = self.with_client_traces(settings)?;
        let settings = self.message_signing()?.into_iter().fold(settings, OutboundSettings::message_signing);
        let around = self.client_surroundings(context.identity().await?, &enforcer, callees).await?;
        let settings = around.discovering(settings);
        Ok(Outbound::new(enforcer, around.transport, around.roster, settings))
    }

    /// `observability.logging` under the `WEAVE_LOG_*` variables, for a program that has a subscriber of its own.
    pub fn log_settings(&self) -> LogSettings {
        self.sections.observability.logging.settings().0
    }

    /// Logs as `observability.logging` says, unless a `tracing` subscriber is installed.
    ///
    /// Call it before an agent starts, and [flush](weave_telemetry::logs::Logs::flush) before the process ends.
    pub fn install_logging(&self) {
        self.sections.observability.logging.install();
    }

    pub(crate) async fn agent(
        &self,
        capabilities: Vec<Capability>,
        injected: Injected,
    ) -> Result<AgentBuilder, SetupError> {
        let Sections { agent, approvals, authorization, push, server, tasks, .. } = &*self.sections;
        // Before anything is logged, so that no other agent of this process serves it as its own.
        let history = self.sections.observability.logging.history(&self.id);
        // Mistakes in the settings come first, so that nobody waits for an identity to hear of them.
        let capabilities = self.blamed(agent.capabilities.apply(capabilities))?;
        let webhook = self.blamed(approvals.webhook(self.directory()))?;
        let (authority, message_signing) = (self.authority()?, self.message_signing()?);
        let ai = self.blamed(self.sections.ai.as_ref().map(|ai| ai.build(self.directory())).transpose())?;
        let gateway = self.bind_gateway().await?;
        let is_own_policy = injected.authorizer.is_none();
        if is_own_policy {
            let names = capabilities.iter().map(|capability| capability.info().name().to_owned()).collect();
            for warning in self.blamed(self.review_rules(Some(names)))? {
                tracing::warn!("{}", self.source.blame(warning));
            }
        }
        let context =
            self.policy_context(PolicyUse::Enforce).with_identity_provider(injected.identity_provider);
        let configured = || self.blamed(authorization.authorizer(&context));
        let authorizer = injected.authorizer.map_or_else(configured, Ok)?;
        #[cfg(feature = "rego")]
        let policy = authorizer.clone();
        let authorizer = injected.authorizer_wrappers.into_iter().fold(authorizer, |inner, wrap| wrap(inner));
        let enforcer = self.enforcer_from(context.clone(), Some(authorizer), injected.audit_log)?;
        for warning in authorization.warnings().into_iter().filter(|_| is_own_policy) {
            tracing::warn!("{}", self.source.blame(warning));
        }
        if is_own_policy {
            tokio::spawn(warn_if_unwell(enforcer.clone()));
        }
        // Before the identity, so that probes are answered while it is awaited.
        #[cfg(feature = "prometheus")]
        let metrics = self.metrics(injected.metrics_listener).await?;
        let identity = context.identity().await?;
        let around = self.surroundings(identity.clone(), &enforcer, injected.resolver)?;
        let outbound_settings = around.discovering(self.outbound_settings());
        let Surroundings { transport, roster, member } = around;
        // After the identity: a process that cannot show that it is this agent leaves its tasks alone.
        let (task_log, records) = match (injected.task_log, injected.records) {
            (Some(task_log), Some(records)) => (task_log, records),
            (task_log, records) => {
                let configured = tasks.open(self).await?;
                (task_log.unwrap_or(configured.0), records.unwrap_or(configured.1))
            }
        };
        let member = member.map(|member| member.with_store(records.clone()));
        #[cfg(feature = "rego")]
        let versions = super::bundle_versions::BundleVersions::of(policy, records.clone(), self.id.clone());

        let builder = AgentBuilder::new(self.name(), identity, enforcer, transport)
            .roster(roster)
            .outbound_settings(outbound_settings)
            .push(push.settings())
            .task_log(task_log)
            .records(records);
        let builder = self.sections.people.configure(tasks.configure(builder));
        #[cfg(feature = "rego")]
        let builder = versions.into_iter().fold(builder, AgentBuilder::service);
        let builder = crate::logs::serve(builder, history, self.sections.observability.logging.readers());
        #[cfg(feature = "prometheus")]
        let builder = metrics.into_iter().fold(builder, |builder, metrics| metrics.attach(builder));
        let builder = member.iter().fold(builder, |builder, member| builder.companions(member.companions()));
        let builder = member.iter().fold(builder, |builder, member| self.reporting(builder, member));
        let builder = self.with_traces(builder)?;
        let upstream = self.upstream();
        #[cfg(feature = "ai")]
        let upstream = upstream.map(|upstream| {
            let routes = ai.clone().unwrap_or_default().routes();
            routes.into_iter().fold(upstream, weave_sidecar::Upstream::route)
        });
        let builder = ai.into_iter().fold(builder, AgentBuilder::provide);
        let builder = webhook.into_iter().fold(builder, AgentBuilder::approval_webhook);
        let builder = authority.into_iter().fold(builder, AgentBuilder::authority);
        let builder = message_signing.into_iter().fold(builder, AgentBuilder::message_signing);
        let builder = upstream.into_iter().fold(builder, AgentBuilder::upstream);
        #[cfg(feature = "ai")]
        let builder = self.tool_upstream().into_iter().fold(builder, AgentBuilder::worker);
        let builder = gateway.into_iter().fold(builder, |builder, gateway| gateway.serve_on(builder));
        let builder = self.sections.limits.configure(server.configure(agent.configure(builder)));
        Ok(capabilities.into_iter().fold(builder, AgentBuilder::capability))
    }

    /// Only what a replay needs. It opens no port and writes no file, and never reaches the hub.
    pub(crate) async fn agent_for_replay(
        &self,
        capabilities: Vec<Capability>,
        injected: Injected,
    ) -> Result<AgentBuilder, SetupError> {
        let Sections { agent, tasks, .. } = &*self.sections;
        let capabilities = self.blamed(agent.capabilities.apply(capabilities))?;
        let ai = self.blamed(self.sections.ai.as_ref().map(|ai| ai.build(self.directory())).transpose())?;
        let identity = match injected.identity_provider {
            Some(provider) => provider,
            None => self.blamed(self.sections.identity.prepare(&self.id, self.directory()))?.open().await?,
        };
        let identity = self.identity_from(Some(identity)).await?;
        let task_log = match injected.task_log {
            Some(task_log) => task_log,
            None => tasks.open_read_only(self).await?,
        };
        let refuses_all = Enforcer::new(Arc::new(Rules::new(Vec::new())), Mode::Strict, AuditLog::off());
        let builder =
            AgentBuilder::new(self.name(), identity.clone(), refuses_all, self.transport(identity, None));
        let builder = tasks.configure(builder.roster(self.roster()).task_log(task_log));
        let builder = ai.into_iter().fold(builder, AgentBuilder::provide);
        let builder = self.upstream().into_iter().fold(builder, AgentBuilder::upstream);
        Ok(capabilities.into_iter().fold(builder, AgentBuilder::capability))
    }

    fn authority(&self) -> Result<Option<Arc<dyn Authority>>, ConfigError> {
        let section = &self.sections.handoff;
        self.blamed(section.check_key(self.directory()).and_then(|()| section.authority(self.directory())))
    }

    fn message_signing(&self) -> Result<Option<MessageSigning>, ConfigError> {
        let section = self.sections.message_signing.as_ref();
        self.blamed(section.map(|signing| signing.open(self.directory())).transpose())
    }

    fn outbound_settings(&self) -> OutboundSettings {
        let Sections { transport, peers, .. } = &*self.sections;
        peers.bind(transport.outbound_settings(), &self.naming)
    }

    pub(super) fn enforcer_from(
        &self,
        context: PolicyContext,
        authorizer: Option<Arc<dyn Authorizer>>,
        audit: Option<AuditLog>,
    ) -> Result<Enforcer, ConfigError> {
        let section = &self.sections.authorization;
        let authorizer = authorizer.map_or_else(|| self.blamed(section.authorizer(&context)), Ok)?;
        let audit =
            audit.map_or_else(|| self.blamed(section.audit.open(self.directory(), &self.data_dir())), Ok)?;
        Ok(section.shadowed(Enforcer::new(authorizer, section.mode(), audit), context))
    }

    pub(super) async fn identity_from(
        &self,
        injected: Option<Arc<dyn IdentityProvider>>,
    ) -> Result<Identity, SetupError> {
        let section = &self.sections.identity;
        let provider = match injected {
            Some(provider) => provider,
            None => {
                let provider = self.blamed(section.prepare(&self.id, self.directory()))?.open().await?;
                match self.blamed(section.endpoints(self.directory()))? {
                    endpoints if endpoints.is_empty() => provider,
                    endpoints => Arc::new(
                        Box::pin(Federated::follow(provider, endpoints, Some(self.partners_folder())))
                            .await?,
                    ),
                }
            }
        };
        Ok(Identity::new(self.id.clone(), provider)?.allow_trust_domains(section.other_domains().to_vec()))
    }

    fn partners_folder(&self) -> std::path::PathBuf {
        self.data_dir().join("federation")
    }

    pub(super) fn transport(&self, identity: Identity, injected: Option<Arc<dyn Resolver>>) -> Transport {
        let resolver = injected.unwrap_or_else(|| Arc::new(self.resolver()));
        Transport::new(identity, resolver, self.sections.transport.client_settings())
    }
}

/// A policy service may come up after the agent, so the start neither waits nor fails for it.
async fn warn_if_unwell(enforcer: Enforcer) {
    if let Err(why) = enforcer.health().await {
        tracing::warn!("policy can give no decision yet: {why}");
    }
}
