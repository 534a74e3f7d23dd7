//! A trust domain with a hub, and parties whose policies a test can steer.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use weave_a2a::{AgentCard, AgentSkill, async_trait};
use weave_agent::{AgentBuilder, Outbound, OutboundSettings, Roster, RunningAgent, base_card, sign_card};
use weave_authz::{AuditLog, AuditSink, Authorizer, Changes, Enforcer, Mode, PolicyInput, Verdict};
use weave_dev::DevCa;
use weave_hub::{Hub, HubClient, HubSettings, Lease, Registration};
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_tasks::{MemoryRecords, Records};
use weave_transport::{Address, ClientSettings, ResolveError, Resolver, Transport};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// A name is an agent's; one with a slash, such as `user/ada`, is a whole path.
pub(crate) fn id(name: &str) -> SpiffeId {
    let folder = if name.contains('/') { "" } else { "agent/" };
    format!("spiffe://example.org/{folder}{name}").parse().unwrap()
}

/// Every `user/operator*` is an operator.
pub(crate) fn settings() -> HubSettings {
    HubSettings::new(["spiffe://example.org/user/operator*".parse().unwrap()])
}

pub(crate) async fn until(condition: impl AsyncFn() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect("the condition never held");
}

#[derive(Clone)]
pub(crate) struct Fleet {
    pub(crate) ca: DevCa,
    /// Shared by every hub that is started.
    pub(crate) records: Arc<dyn Records>,
    pub(crate) hub_policy: Policy,
    pub(crate) hub_audit: Audit,
    addresses: Arc<Mutex<HashMap<SpiffeId, Address>>>,
}

/// One participant, which may serve, call, or both.
pub(crate) struct Party {
    pub(crate) identity: Identity,
    pub(crate) policy: Policy,
    pub(crate) audit: Audit,
    fleet: Fleet,
}

impl Fleet {
    pub(crate) fn new() -> Self {
        Self {
            ca: DevCa::new("example.org".parse().unwrap()).unwrap(),
            records: Arc::new(MemoryRecords::default()),
            hub_policy: Policy::new(),
            hub_audit: Audit::default(),
            addresses: Arc::default(),
        }
    }

    /// The same CA and records with addresses of its own, for a second replica of the hub and its callers.
    pub(crate) fn elsewhere(&self) -> Self {
        Self { addresses: Arc::default(), ..self.clone() }
    }

    /// Starts `agent/hub` on a new port, where all parties then find it. Dropping it kills it.
    pub(crate) async fn start_hub(&self, settings: HubSettings) -> RunningAgent {
        let hub =
            Party { policy: self.hub_policy.clone(), audit: self.hub_audit.clone(), ..self.party("hub") };
        hub.start(Hub::new(settings).serve_on(hub.builder().records(self.records.clone()))).await
    }

    pub(crate) fn party(&self, name: &str) -> Party {
        let (identity, _) = self.ca.identity(&id(name)).unwrap();
        Party { identity, policy: Policy::new(), audit: Audit::default(), fleet: self.clone() }
    }

    pub(crate) fn operator(&self) -> Party {
        self.party("user/operator")
    }
}

#[async_trait]
impl Resolver for Fleet {
    async fn resolve(&self, id: &SpiffeId) -> Result<Address, ResolveError> {
        self.addresses.lock().get(id).cloned().ok_or(ResolveError::Unknown)
    }
}

impl Party {
    pub(crate) fn builder(&self) -> AgentBuilder {
        AgentBuilder::new(self.name(), self.identity.clone(), self.enforcer(), self.transport())
    }

    /// Starts an agent, and tells the fleet's resolver where it is.
    pub(crate) async fn start(&self, builder: AgentBuilder) -> RunningAgent {
        let agent = builder.start().await.unwrap();
        self.fleet.addresses.lock().insert(agent.id().clone(), agent.local_addr().try_into().unwrap());
        agent
    }

    pub(crate) fn enforcer(&self) -> Enforcer {
        Enforcer::new(Arc::new(self.policy.clone()), Mode::Strict, AuditLog::new(self.audit.clone()))
    }

    pub(crate) fn transport(&self) -> Transport {
        let settings = ClientSettings::default().backoff(Duration::from_millis(5), Duration::from_millis(20));
        Transport::new(self.identity.clone(), Arc::new(self.fleet.clone()), settings)
    }

    pub(crate) fn outbound(&self) -> Outbound {
        let roster = Roster::new(self.identity.id().clone());
        Outbound::new(self.enforcer(), self.transport(), roster, OutboundSettings::default())
    }

    pub(crate) fn hub(&self) -> HubClient {
        HubClient::new(&self.outbound(), "hub").unwrap()
    }

    /// An unsigned card with these capabilities and their tags.
    pub(crate) fn card(&self, capabilities: &[(&str, &[&str])]) -> AgentCard {
        let mut card = base_card(self.identity.id(), "https://127.0.0.1:9");
        (card.name, card.description, card.version) =
            (self.name().into(), "An agent.".into(), "1.0.0".into());
        for (name, tags) in capabilities {
            let mut skill = AgentSkill::default();
            (skill.id, skill.name, skill.description) =
                (name.to_string(), name.to_string(), format!("Does {name}."));
            skill.tags = tags.iter().map(ToString::to_string).collect();
            card.skills.push(skill);
        }
        card
    }

    /// Signs `card` for an instance that serves nothing.
    pub(crate) fn registration(&self, card: AgentCard, instance: &str) -> Registration {
        Registration::new(&sign_card(card, &self.identity).unwrap(), instance, "127.0.0.1:9".parse().unwrap())
    }

    pub(crate) async fn register(&self, capabilities: &[(&str, &[&str])], instance: &str) -> Lease {
        self.hub().register(&self.registration(self.card(capabilities), instance)).await.unwrap()
    }

    fn name(&self) -> &str {
        self.identity.id().path().rsplit('/').next().unwrap()
    }
}

type Rule = Box<dyn Fn(&PolicyInput) -> Verdict + Send>;

/// Allows everything until told otherwise.
#[derive(Clone)]
pub(crate) struct Policy {
    rule: Arc<Mutex<Rule>>,
    changes: watch::Sender<()>,
}

impl Policy {
    fn new() -> Self {
        Self { rule: Arc::new(Mutex::new(Box::new(|_| Verdict::allow()))), changes: Default::default() }
    }

    pub(crate) fn set(&self, rule: impl Fn(&PolicyInput) -> Verdict + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
        self.changes.send_replace(());
    }

    pub(crate) fn deny_all(&self) {
        self.set(|_| Verdict::denied().with_reason("closed today"));
    }
}

#[async_trait]
impl Authorizer for Policy {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        (self.rule.lock())(input)
    }

    fn changes(&self) -> Changes {
        Changes::announced(self.changes.subscribe())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Audit(Arc<Mutex<Vec<Value>>>);

impl Audit {
    /// The decisions, without the runtime's own events.
    pub(crate) fn records(&self) -> Vec<Value> {
        self.0.lock().iter().filter(|record| record["event_type"] == "AUTH_CHECK").cloned().collect()
    }
}

impl AuditSink for Audit {
    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        self.0.lock().push(serde_json::from_slice(line)?);
        Ok(())
    }
}
