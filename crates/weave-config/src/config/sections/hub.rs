//! `hub`: the hub that this agent belongs to.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use weave_hub::MemberSettings;
use weave_id::SpiffeId;
use weave_transport::Address;

use super::{Naming, identity::Domains};
use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    value::{Parsed, section},
};

const ID: &str = "hub.spiffe_id";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Hub {
    /// `host:port`. Default: from `peers` or `transport.dns_template`.
    address: Option<Parsed<Address>>,
    /// Who must answer. Default: the agent named `hub`.
    #[schemars(with = "Option<String>")]
    spiffe_id: Option<SpiffeId>,
    /// Whether the agent is listed there. Default: true.
    register: Option<bool>,
    /// `host:port`, where other agents reach this replica. Default: as on the card.
    advertise: Option<Parsed<Address>>,
    /// Whether the agent sends it call records and decisions. Default: true.
    report_calls: Option<bool>,
    /// Whether it also sends what its tasks log. Default: true.
    report_logs: Option<bool>,
}

impl Hub {
    pub(crate) fn id(&self, own: &Naming) -> Checked<SpiffeId> {
        let by_name = || own.id("hub").map_err(|error| Problem::new(ID, error));
        self.spiffe_id.clone().map_or_else(by_name, Ok)
    }

    pub(crate) fn registers(&self) -> bool {
        self.register.unwrap_or(true)
    }

    pub(crate) fn reports_calls(&self) -> bool {
        self.report_calls.unwrap_or(true)
    }

    pub(crate) fn reports_logs(&self) -> bool {
        self.report_logs.unwrap_or(true)
    }

    pub(crate) fn advertises(&self) -> bool {
        self.advertise.is_some()
    }

    pub(crate) fn settings(&self, id: SpiffeId, data_dir: &Path) -> MemberSettings {
        let settings = MemberSettings::new(id, data_dir.join("hub")).register(self.registers());
        let settings =
            self.address.iter().fold(settings, |settings, Parsed(address)| settings.address(address.clone()));
        self.advertise.iter().fold(settings, |settings, Parsed(address)| settings.advertise(address.clone()))
    }

    /// `is_placed` says whether another section gives an ID an address.
    pub(super) fn validate(
        &self,
        own: &Naming,
        domains: &Domains<'_>,
        is_placed: impl Fn(&SpiffeId) -> bool,
    ) -> Checked {
        let id = self.id(own)?;
        if id.path().is_empty() {
            return Err(Problem::new(ID, "must name a workload, not just a trust domain"));
        }
        domains.require(ID, id.trust_domain())?;
        if self.address.is_none() && !is_placed(&id) {
            let rule =
                "this key is required, unless `peers` or `transport.dns_template` says where the hub is";
            return Err(Problem::new("hub.address", rule));
        }
        let logs_alone = self.report_logs == Some(true) && !self.reports_calls();
        refuse_unused("hub", &[("report_logs", logs_alone)], "with `report_calls: false`")?;
        refuse_unused(
            "hub",
            &[("advertise", self.advertises() && !self.registers())],
            "with `register: false`",
        )
    }
}

/// A section whose keys were all commented out lacks its address. It does not turn suspensions off.
pub(super) fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Hub>, D::Error> {
    section(deserializer).map(Some)
}
