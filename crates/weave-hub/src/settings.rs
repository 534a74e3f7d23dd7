use std::time::Duration;

use weave_id::{IdTemplate, Principal};

/// Who runs a hub, and how much it holds.
#[derive(Debug, Clone)]
#[must_use]
pub struct HubSettings {
    operators: Vec<Principal>,
    pub(crate) heartbeat_interval: Duration,
    expire_after: Duration,
    pub(crate) max_agents: usize,
    pub(crate) max_instances: usize,
    pub(crate) max_card_bytes: usize,
    pub(crate) records: crate::RecordLimits,
    pub(crate) discovery_rate: u32,
    pub(crate) id_template: IdTemplate,
}

impl HubSettings {
    /// Only an ID that fits one of `operators` can set standing or read call records, whatever policy says.
    pub fn new(operators: impl IntoIterator<Item = Principal>) -> Self {
        Self {
            operators: operators.into_iter().collect(),
            heartbeat_interval: Duration::from_secs(10),
            expire_after: Duration::from_secs(10 * 60),
            max_agents: 20_000,
            max_instances: 64,
            max_card_bytes: 128 << 10,
            records: crate::RecordLimits::default(),
            discovery_rate: 2000,
            id_template: IdTemplate::default(),
        }
    }

    /// How the names in a query map to IDs in the hub's trust domain.
    pub fn id_template(self, id_template: IdTemplate) -> Self {
        Self { id_template, ..self }
    }

    /// How often instances are to send a heartbeat; ten seconds by default, and from 10 ms to an hour. One
    /// that is silent for three intervals is down.
    pub fn heartbeat_interval(self, interval: Duration) -> Self {
        let heartbeat_interval = interval.clamp(Duration::from_millis(10), Duration::from_secs(3600));
        Self { heartbeat_interval, ..self }
    }

    /// How long a silent instance stays listed as down; ten minutes by default, and a week at most.
    pub fn expire_after(self, time: Duration) -> Self {
        Self { expire_after: time.min(Duration::from_secs(7 * 24 * 3600)), ..self }
    }

    /// How many agents may be registered; 20,000 by default.
    pub fn max_agents(self, max_agents: usize) -> Self {
        Self { max_agents, ..self }
    }

    /// How many instances one agent may have; 64 by default.
    pub fn max_instances(self, max_instances: usize) -> Self {
        Self { max_instances, ..self }
    }

    /// The largest card, as compact JSON; 128 KiB by default.
    pub fn max_card_bytes(self, max_card_bytes: usize) -> Self {
        Self { max_card_bytes, ..self }
    }

    /// How many agents one caller may discover in a second, each of which costs a decision; 2,000 by default, and
    /// from one to a million. Twenty seconds' worth may be spent at once.
    pub fn discovery_rate(self, discovery_rate: u32) -> Self {
        Self { discovery_rate, ..self }
    }

    /// How much of each agent's call records is taken and kept.
    pub fn records(self, records: crate::RecordLimits) -> Self {
        Self { records, ..self }
    }

    pub(crate) fn is_operator(&self, asker: &weave_agent::Owner) -> bool {
        asker.is_any_of(&self.operators)
    }

    /// The silence after which an instance is down.
    pub(crate) fn lapse(&self) -> Duration {
        self.heartbeat_interval * 3
    }

    /// The silence after which it is gone.
    pub(crate) fn lifetime(&self) -> Duration {
        self.lapse() + self.expire_after
    }
}
