//! The port for metrics and probes.

use std::io;

use super::{Diagnosis, ports::try_bind};
use crate::{Config, config::sections::Metrics};

impl Config {
    pub(super) fn diagnose_metrics(&self, is_running: bool) -> Option<Diagnosis> {
        const CHECK: &str = "metrics";
        let address = self.metrics_addr()?;
        Some(match try_bind(address) {
            Ok(()) if address.port() == 0 => Diagnosis::ok(CHECK, "a free port is picked at the start"),
            Ok(()) => Diagnosis::ok(CHECK, format!("{address} is free")),
            Err(error) if is_running && error.kind() == io::ErrorKind::AddrInUse => {
                Diagnosis::ok(CHECK, format!("{address} is in use, and this agent is running"))
            }
            Err(error) => {
                let problem = Metrics::unusable(address, &error);
                Diagnosis::failed(CHECK, problem.message).hint(format!("change `{}`", problem.key))
            }
        })
    }
}
