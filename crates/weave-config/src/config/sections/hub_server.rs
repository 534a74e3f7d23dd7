//! `hub_server`: makes this agent the hub.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use weave_hub::{HubSettings, RecordLimits};
use weave_id::Principal;
use weave_transport::ServerSettings;

use crate::config::{
    problem::{Checked, Problem},
    value::{Count, Parsed, Seconds, section},
};

/// An agent's usual 10,000 would be used up long before the registry is full.
const MAX_CONNECTIONS: usize = 50_000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HubServer {
    /// Peer patterns. Only an ID that fits one can set standing or read call records, and policy must agree. Required.
    operators: Option<Vec<Parsed<Principal>>>,
    /// How often each instance sends a heartbeat. One that is silent three times as long is down. Default: 10.
    heartbeat_seconds: Option<Seconds<100>>,
    /// How long an instance stays listed as down. Default: 600.
    expire_after_seconds: Option<Seconds<0>>,
    /// How many agents may be registered. Default: 20,000.
    max_agents: Option<Count>,
    /// How many instances one agent may have. Default: 64.
    max_instances: Option<Count<1, 1024>>,
    /// How many connections may be open. Each instance of an agent holds one. Default: 50,000.
    max_connections: Option<Count>,
    /// The largest card, as compact JSON. Default: 128 KiB.
    max_card_bytes: Option<Count<4096, 1_048_576>>,
    /// How many agents one caller may discover in a second. Default: 2,000.
    discovery_rate: Option<Count<1, 1_000_000>>,
    /// How much of each agent's call records is taken and kept.
    #[serde(deserialize_with = "section")]
    records: CallRecords,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct CallRecords {
    /// How long a record is kept. Default: 86,400.
    retention_seconds: Option<Seconds<1000>>,
    /// How many records one agent may report in a second. Default: 500.
    rate: Option<Count<1, 1_000_000>>,
    /// How many runs are kept for one agent. Default: 500.
    max_runs: Option<Count<1, 5000>>,
    /// How much room one agent's runs may take. Default: 2 MiB.
    max_bytes: Option<Count<131_072, 1_073_741_824>>,
}

impl CallRecords {
    fn limits(&self) -> RecordLimits {
        let limits = RecordLimits::default();
        let limits =
            self.retention_seconds.into_iter().fold(limits, |limits, Seconds(time)| limits.retention(time));
        let limits = self.rate.into_iter().fold(limits, |limits, Count(records)| limits.per_second(records));
        let limits = self.max_runs.into_iter().fold(limits, |limits, runs| limits.max_runs(runs.size()));
        self.max_bytes.into_iter().fold(limits, |limits, bytes| limits.max_bytes(bytes.size()))
    }
}

impl HubServer {
    pub(crate) fn settings(&self) -> HubSettings {
        let mut settings = HubSettings::new(self.operators.iter().flatten().map(|pattern| pattern.0.clone()));
        if let Some(Seconds(interval)) = self.heartbeat_seconds {
            settings = settings.heartbeat_interval(interval);
        }
        if let Some(Seconds(time)) = self.expire_after_seconds {
            settings = settings.expire_after(time);
        }
        if let Some(agents) = self.max_agents {
            settings = settings.max_agents(agents.size());
        }
        if let Some(instances) = self.max_instances {
            settings = settings.max_instances(instances.size());
        }
        if let Some(bytes) = self.max_card_bytes {
            settings = settings.max_card_bytes(bytes.size());
        }
        if let Some(Count(agents)) = self.discovery_rate {
            settings = settings.discovery_rate(agents);
        }
        settings.records(self.records.limits())
    }

    pub(crate) fn server_settings(&self) -> ServerSettings {
        ServerSettings::default().max_connections(self.max_connections.map_or(MAX_CONNECTIONS, Count::size))
    }

    /// `others` are the sections that a hub cannot have, each with whether it is there.
    pub(super) fn validate(&self, others: &[(&str, bool)]) -> Checked {
        if let Some((other, _)) = others.iter().find(|(_, is_there)| *is_there) {
            return Err(Problem::new(
                *other,
                "has no place in the config of the hub itself; remove it or `hub_server`",
            ));
        }
        if self.operators.as_ref().is_none_or(Vec::is_empty) {
            let rule = "must name at least one, such as spiffe://example.org/user/ada";
            return Err(Problem::new("hub_server.operators", rule));
        }
        let times = [
            ("heartbeat_seconds", self.heartbeat_seconds.map(|time| time.0), 3600),
            ("expire_after_seconds", self.expire_after_seconds.map(|time| time.0), 7 * 24 * 3600),
            ("records.retention_seconds", self.records.retention_seconds.map(|time| time.0), 90 * 24 * 3600),
        ];
        match times.into_iter().find(|(_, time, most)| *time > Some(Duration::from_secs(*most))) {
            Some((key, _, most)) => {
                Err(Problem::new(format!("hub_server.{key}"), format!("must be at most {most}")))
            }
            None => Ok(()),
        }
    }
}

/// A section whose keys were all commented out lacks its operators.
pub(super) fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<HubServer>, D::Error> {
    section(deserializer).map(Some)
}
