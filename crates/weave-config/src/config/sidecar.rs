//! A sidecar from its configuration.

use std::net::SocketAddr;

use weave_sidecar::Upstream;

use super::Config;

impl Config {
    /// The agent behind the sidecar, if there is a `sidecar` section. An [`Agent`](crate::Agent) is then that sidecar.
    pub fn upstream(&self) -> Option<Upstream> {
        // Reading has checked the section.
        self.sections.sidecar.as_ref()?.upstream().ok()
    }

    /// Where the sidecar is to take its upstream's calls. With port 0 it picks a free one at the start.
    pub fn egress_addr(&self) -> Option<SocketAddr> {
        self.sections.sidecar.as_ref()?.egress().ok()?
    }
}
