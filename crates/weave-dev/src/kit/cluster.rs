use std::{fmt, sync::Arc, time::Duration};

use serde_json::Value;
use weave::{
    Agent, Config, RunningAgent,
    agent::{Outbound, OutboundSettings, Roster},
    authz::{AgentInfo, AllowAll, AuditLog, Enforcer, Mode},
    transport::{ClientSettings, Transport},
};
use weave_id::SpiffeId;
use weave_identity::Svid;
use weave_tasks::{MemoryRecords, MemoryStore};

use super::{
    DEFAULT_DOMAIN, KitError, Link, Recorder, history::History, link::FREE_PORT, network::Network,
    trust::LIFETIME,
};

/// Agents that call each other over mutual TLS on loopback. Dropping it stops them all.
///
/// Each keeps its capabilities, policy and settings. The cluster gives it an identity, a free port, its peers'
/// addresses, and a store and an audit log in memory.
///
/// Where a method takes a name, that is an agent's `agent.name`, a whole SPIFFE ID, or else NAME in
/// `spiffe://DOMAIN/agent/NAME`, with the trust domain of the first agent.
#[derive(Default)]
#[must_use = "dropping a cluster stops its agents"]
pub struct Cluster {
    members: Vec<Member>,
    network: Arc<Network>,
}

struct Member {
    config: Config,
    running: Option<RunningAgent>,
    recorder: Recorder,
    audit: History<Value>,
}

impl Cluster {
    /// Starts `agents`, in order.
    pub async fn start(agents: impl IntoIterator<Item = Agent>) -> Result<Self, KitError> {
        let mut cluster = Self::default();
        for agent in agents {
            cluster.add(agent).await?;
        }
        Ok(cluster)
    }

    /// Starts another agent, or one that was stopped. Its store, decisions and audit log begin empty.
    pub async fn add(&mut self, agent: Agent) -> Result<(), KitError> {
        self.add_with(agent, |agent| agent).await
    }

    /// Like [`add`](Self::add), but `adjust` has the last word, so that it can give a store of the test's own.
    pub async fn add_with(
        &mut self,
        agent: Agent,
        adjust: impl FnOnce(Agent) -> Agent,
    ) -> Result<(), KitError> {
        let config = agent.config().clone();
        let id = config.spiffe_id().clone();
        let earlier = self.position(&id);
        if earlier.is_some_and(|index| self.members[index].running.is_some()) {
            return Err(KitError::Duplicate(id));
        }
        let provider = self.network.trust.lock().provider(&id)?;
        let (audit, recorder) = (History::new(), Recorder::unattached());
        let agent = agent
            .identity_provider(provider)
            .listen(FREE_PORT)
            .without_hub()
            .resolver(self.network.resolver(&id))
            .task_log(Arc::new(MemoryStore::default()))
            .records(Arc::new(MemoryRecords::default()))
            .audit_log(AuditLog::new(audit.clone()));
        let recording = recorder.clone();
        let agent = adjust(agent).wrap_authorizer(move |inner| Arc::new(recording.attach(inner)));
        let running = (agent.start().await)
            .map_err(|cause| KitError::Start { name: config.name().into(), cause: cause.into() })?;

        self.network.place(&id, Some(running.local_addr()));
        let member = Member { config, running: Some(running), recorder, audit };
        match earlier {
            Some(index) => self.members[index] = member,
            None => self.members.push(member),
        }
        Ok(())
    }

    /// Drains an agent and stops it. Connections to it are refused until it is added again.
    pub async fn stop(&mut self, name: &str) -> Result<(), KitError> {
        self.agent(name)?.stop().await;
        self.kill(name)
    }

    /// Stops an agent at once, in the middle of its tasks.
    pub fn kill(&mut self, name: &str) -> Result<(), KitError> {
        let id = self.agent(name)?.id().clone();
        self.network.place(&id, None);
        if let Some(index) = self.position(&id) {
            self.members[index].running = None;
        }
        Ok(())
    }

    /// A running agent. Its calls pass its own policy first.
    pub fn agent(&self, name: &str) -> Result<&RunningAgent, KitError> {
        let member = self.member(name)?;
        member.running.as_ref().ok_or_else(|| KitError::NotRunning(member.config.spiffe_id().clone()))
    }

    /// A client with that identity and no policy of its own, which knows the agents that were added so far.
    pub fn caller(&self, name: &str) -> Result<Outbound, KitError> {
        let id = self.id(name)?;
        let identity = self.network.trust.lock().identity(&id)?;
        let transport = Transport::new(identity, self.network.resolver(&id), ClientSettings::default());
        let named = self.configs().filter(|config| self.id(config.name()).is_ok());
        let roster = named.fold(Roster::new(id), |roster, config| {
            roster.with_peer(config.spiffe_id().clone(), AgentInfo::new(config.name()))
        });
        let enforcer = Enforcer::new(Arc::new(AllowAll), Mode::Strict, AuditLog::off());
        Ok(Outbound::new(enforcer, transport, roster, OutboundSettings::default()))
    }

    /// What an agent's policy was asked and has answered.
    pub fn recorder(&self, name: &str) -> Result<Recorder, KitError> {
        Ok(self.member(name)?.recorder.clone())
    }

    /// An agent's latest 10,000 audit records. They include refusals that policy was not asked about.
    pub fn audit(&self, name: &str) -> Result<Vec<Value>, KitError> {
        Ok(self.member(name)?.audit.all())
    }

    /// The way from an agent or a caller to an agent, to inject faults into. The way back is another link.
    pub fn link(&self, from: &str, to: &str) -> Result<Link, KitError> {
        let (from, to) = (self.holder(from)?, self.id(to)?);
        self.network.link(&from, &to).map_err(KitError::Socket)?.ok_or(KitError::NotRunning(to))
    }

    /// Gives an agent or a caller a new key and an SVID that lasts an hour.
    pub fn rotate(&self, name: &str) -> Result<Svid, KitError> {
        self.rotate_for(name, LIFETIME)
    }

    /// Gives it an SVID that lasts `lifetime` and is not renewed. With zero, it has expired already.
    pub fn rotate_for(&self, name: &str, lifetime: Duration) -> Result<Svid, KitError> {
        let id = self.holder(name)?;
        Ok(self.network.trust.lock().rotate(&id, lifetime)?)
    }

    /// Takes its identity away until it is rotated.
    pub fn withdraw(&self, name: &str) -> Result<(), KitError> {
        let id = self.holder(name)?;
        self.network.trust.lock().withdraw(&id);
        Ok(())
    }

    /// Replaces every root, and every valid SVID, with no overlap. Every open connection loses its trust.
    pub fn rotate_roots(&self) -> Result<(), KitError> {
        Ok(self.network.trust.lock().replace_authorities()?)
    }

    /// The ID that a name stands for.
    pub fn id(&self, name: &str) -> Result<SpiffeId, KitError> {
        let mut named = self.configs().filter(|config| config.name() == name);
        let parsed = match (named.next(), named.next(), self.configs().next()) {
            (Some(config), None, _) => return Ok(config.spiffe_id().clone()),
            (Some(_), Some(_), _) => return Err(KitError::Ambiguous(name.into())),
            _ if name.contains(['/', ':']) => name.parse(),
            (.., Some(first)) => first.id_template().id(first.spiffe_id().trust_domain(), name),
            (.., None) => DEFAULT_DOMAIN.parse().and_then(|domain| SpiffeId::agent(&domain, name)),
        };
        parsed.map_err(|reason| KitError::Name(name.into(), reason))
    }

    fn holder(&self, name: &str) -> Result<SpiffeId, KitError> {
        self.network.trust.lock().require(self.id(name)?)
    }

    fn member(&self, name: &str) -> Result<&Member, KitError> {
        let id = self.id(name)?;
        self.position(&id).map(|index| &self.members[index]).ok_or(KitError::NotRunning(id))
    }

    fn position(&self, id: &SpiffeId) -> Option<usize> {
        self.configs().position(|config| config.spiffe_id() == id)
    }

    fn configs(&self) -> impl Iterator<Item = &Config> {
        self.members.iter().map(|member| &member.config)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let agents: Vec<_> = self.configs().map(Config::spiffe_id).collect();
        f.debug_struct("Cluster").field("agents", &agents).finish_non_exhaustive()
    }
}
