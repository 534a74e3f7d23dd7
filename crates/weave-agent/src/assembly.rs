//! Puts an agent together from what its builder was given.

use std::{collections::HashMap, mem::take, net::SocketAddr, sync::Arc, time::Duration};

use http::Uri;
use serde_json::json;
use weave_a2a::{AgentExtension, Binding, IRONBOOK_EXTENSION, Server, async_trait};
use weave_client::{Ledger, Outbound, SigningExtension, children::Children};
use weave_guard::{
    DuplicateOperation, Guard, InboundPolicy, LifecycleAudit, Operations, Policy, Stage, card::OwnCard,
};
use weave_identity::{Identity, VerifiedPeer};
use weave_tasks::Engine;

use crate::{
    AgentBuilder, AgentHandle, ApprovalWebhook, BackgroundService, BackgroundServices, Bookmarks,
    CapabilityInfo, StartError,
    approvals::Requests,
    backend::{ApprovalService, HealthService, OperatorService, TaskBackend, TaskExecutor},
    capability::{CapabilityWorker, Registry},
    card,
    context::{MemoryStorage, Services},
    extensions::{Extensions, OfferedExtension},
    handoff::HandoffStage,
    push::{HttpWebhooks, WebhookRight},
    task_policy::TaskPolicy,
    worker::{AgentParts, Worker, WorkerStage},
};

/// An agent that works, and that nothing can reach yet.
pub(crate) struct Parts {
    pub(crate) identity: Identity,
    pub(crate) backend: Arc<TaskBackend>,
    pub(crate) capabilities: Vec<CapabilityInfo>,
    pub(crate) outbound: Outbound,
    pub(crate) bindings: Arc<Server<VerifiedPeer>>,
    pub(crate) drain_timeout: Duration,
    pub(crate) services: BackgroundServices,
    pub(crate) lifecycle: LifecycleAudit,
}

impl AgentBuilder {
    /// `address` is where callers will find it, unless it has a public URL.
    pub(crate) fn assemble(mut self, address: Option<SocketAddr>) -> Result<Parts, StartError> {
        self.check()?;
        let handoffs = self.handoff_stage()?;
        self.extensions
            .extend(self.message_signing.as_ref().map(|_| OfferedExtension::new(SigningExtension)));
        let extensions = Extensions::new(take(&mut self.extensions))?;
        let registry = Registry::new(take(&mut self.capabilities))?;
        let capabilities = registry.infos().cloned().collect();

        let public_url = self.public_url.take().map(origin).transpose()?;
        let url = public_url.or(address.map(url_of)).unwrap_or_else(|| "https://localhost".into());
        let mut card =
            card::build(&self.profile, self.identity.id(), &url, &registry, &extensions, self.push.is_some());
        card.capabilities.extensions.extend(handoffs.as_ref().map(|_| handoff_declaration()));
        self.card_bindings.iter().for_each(|bindings| card.keep_bindings(bindings));

        let outbound = self.outbound();
        let worker: Arc<dyn Worker> = match self.worker.take() {
            Some(factory) => factory.start(AgentParts {
                outbound: outbound.clone(),
                card,
                v0_3_card: self.v0_3_card,
                task_log: self.task_log.clone(),
                records: self.records.clone(),
                children: self.children(),
            })?,
            None => Arc::new(CapabilityWorker {
                registry,
                card: Arc::new(OwnCard::new(card, self.identity.clone())),
            }),
        };

        // The guard's stages, in the order in which they run. A handoff is last, since it uses up a token.
        let mut stages = Vec::<Arc<dyn Stage>>::new();
        stages.extend(self.message_signing.as_ref().map(|signing| signing.stage(self.records.clone())));
        stages.push(Arc::new(WebhookRight));
        stages.extend((!extensions.is_empty()).then(|| Arc::new(extensions) as _));
        stages.push(Arc::new(WorkerStage(worker.clone())));
        stages.append(&mut self.stages);
        stages.extend(handoffs.map(|stage| Arc::new(stage) as _));

        // Before the engine takes up any stored task.
        let about = json!({"name": self.profile.name, "version": self.profile.version, "address": address});
        let lifecycle = LifecycleAudit::begin(outbound.policy(), outbound.transport(), about);
        let backend = self.backend(worker, &outbound);
        let memory = backend.services.memory.clone();
        let guard = self.guard(&backend, stages).inspect_err(|_| backend.halt())?;
        Ok(Parts {
            bindings: Arc::new(self.bindings(guard, &backend)),
            identity: self.identity,
            backend,
            capabilities,
            outbound,
            drain_timeout: self.drain_timeout,
            services: self.services.with(MemorySweep(memory)),
            lifecycle,
        })
    }

    fn check(&self) -> Result<(), StartError> {
        if self.roster.own_id() != self.identity.id() {
            return Err(StartError::ForeignRoster(self.roster.own_id().clone()));
        }
        if self.worker.is_some() && !(self.capabilities.is_empty() && self.extensions.is_empty()) {
            return Err(StartError::OwnCode);
        }
        if self.card_bindings.as_ref().is_some_and(|bindings| !bindings.contains(&Binding::JsonRpc)) {
            return Err(StartError::CardBindings);
        }
        self.approval_webhook.iter().try_for_each(ApprovalWebhook::check)?;
        Ok(self.identity.svid().map(drop)?)
    }

    /// `None` if no capability takes handoffs.
    fn handoff_stage(&self) -> Result<Option<HandoffStage>, StartError> {
        let mut handoffs = HashMap::new();
        for capability in &self.capabilities {
            let (Some(handoff), name) = (&capability.handoff, capability.info().name().to_owned()) else {
                continue;
            };
            let problem = match (&self.authority, &capability.direct_reply) {
                (None, _) => "it takes handoffs, but the agent has no handoff authority",
                (_, Some(_)) => "a handoff is charged to a task, so it cannot have a direct reply",
                _ => {
                    handoffs.insert(name, handoff.clone());
                    continue;
                }
            };
            return Err(StartError::invalid_capability(&name, problem));
        }
        let (authority, records) =
            (self.authority.clone().filter(|_| !handoffs.is_empty()), self.records.clone());
        Ok(authority.map(|authority| HandoffStage {
            handoffs,
            authority,
            ledger: Ledger::new(records.clone()),
            records,
        }))
    }

    fn children(&self) -> Children {
        Children::new(self.records.clone(), self.identity.id(), &self.task_limits)
    }

    pub(crate) fn outbound(&mut self) -> Outbound {
        let mut settings = take(&mut self.observers)
            .into_iter()
            .fold(take(&mut self.outbound_settings), |all, one| all.observer(one));
        if let Some(authority) = &self.authority {
            settings = settings.authority(authority.clone());
        }
        if let Some(signing) = &self.message_signing {
            settings = settings.or_message_signing(signing.clone());
        }
        let roster = self.roster.clone().with_gateways(self.gateways.clone());
        Outbound::new(self.enforcer.clone(), self.transport.clone(), roster, settings)
    }

    fn backend(&mut self, worker: Arc<dyn Worker>, outbound: &Outbound) -> Arc<TaskBackend> {
        let executor = self.executor(worker, outbound.policy().clone(), outbound);
        Arc::new(TaskBackend {
            tasks: executor.tasks.clone(),
            services: executor.services.clone(),
            engine: Engine::new(executor, self.task_log.clone(), self.task_limits.clone()),
            bookmarks: Bookmarks(self.records.clone()),
            operators: take(&mut self.operators),
        })
    }

    /// `inbound` decides whether a task may run.
    pub(crate) fn executor(
        &mut self,
        worker: Arc<dyn Worker>,
        inbound: Arc<Policy>,
        outbound: &Outbound,
    ) -> TaskExecutor {
        let (records, task_log) = (self.records.clone(), self.task_log.clone());
        let memory = MemoryStorage::new(self.identity.id(), records, task_log, &self.task_limits);
        let policy = InboundPolicy::new(inbound, worker.skills());
        let tasks = Arc::new(TaskPolicy {
            policy: policy.with_possible_skills(worker.possible_skills()).into(),
            worker,
        });
        let services = Services {
            outbound: outbound.clone(),
            records: self.records.clone(),
            requests: Arc::new(Requests {
                agent: outbound.id().clone(),
                webhook: self.approval_webhook.take(),
            }),
            svid_holders: std::mem::take(&mut self.svid_holders),
            ledger: Ledger::new(self.records.clone()),
            children: self.children(),
            memory,
            provided: take(&mut self.provided),
        };
        let webhooks = self.push.take().map(|push| HttpWebhooks::new(push, tasks.clone()));
        TaskExecutor { tasks, services: Arc::new(services), webhooks }
    }

    fn guard(
        &mut self,
        backend: &Arc<TaskBackend>,
        stages: Vec<Arc<dyn Stage>>,
    ) -> Result<Guard, StartError> {
        let guard = Guard::new(backend.tasks.policy.clone(), backend.clone())
            .with_limits(take(&mut self.caller_limits));
        let own: [Arc<dyn Operations>; 3] = [
            Arc::new(HealthService(backend.clone())),
            Arc::new(ApprovalService(backend.clone())),
            Arc::new(OperatorService(backend.clone())),
        ];
        (own.into_iter().chain(take(&mut self.operations)))
            .try_fold(stages.into_iter().fold(guard, Guard::with_stage), Guard::with_operations)
            .map_err(|DuplicateOperation(method)| StartError::DuplicateOperation(method))
    }

    fn bindings(&self, guard: Guard, backend: &TaskBackend) -> Server<VerifiedPeer> {
        let (methods, engine) = (guard.methods(), backend.engine.clone());
        let mut bindings = Server::<VerifiedPeer>::new(guard)
            .caller_names(|peer| peer.id().as_str())
            .shed_load(move || engine.is_behind())
            .custom_methods(&methods)
            .v0_3_card(self.v0_3_card)
            .agentvault(self.agentvault);
        if let Some(limit) = self.max_body_bytes {
            bindings = bindings.max_body_bytes(limit);
        }
        if let Some(limit) = self.body_timeout {
            bindings = bindings.body_timeout(limit);
        }
        bindings
    }
}

struct MemorySweep(MemoryStorage);

#[async_trait]
impl BackgroundService for MemorySweep {
    fn name(&self) -> &'static str {
        "the sweep of expired memory"
    }

    async fn run(self: Box<Self>, agent: AgentHandle) {
        tokio::select! { () = agent.draining() => {}, () = self.0.keep_sweeping() => {} }
    }
}

fn handoff_declaration() -> AgentExtension {
    let mut extension = AgentExtension::default();
    extension.uri = IRONBOOK_EXTENSION.into();
    extension.description = "Handoffs with a one-shot token and two policy decisions.".into();
    extension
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
