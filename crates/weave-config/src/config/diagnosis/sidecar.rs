//! A sidecar's upstream, and the port for its calls.

use std::{io, time::Duration};

use tokio::time::timeout;

use super::{Diagnosis, ports::try_bind};
use crate::Config;

impl Config {
    pub(super) async fn diagnose_upstream(&self, patience: Duration) -> Option<Diagnosis> {
        const CHECK: &str = "upstream";
        #[cfg(feature = "ai")]
        if let Some(server) = self.mcp_upstream() {
            let listed = timeout(patience, weave_ai::ToolServer::tools(&server)).await;
            let listed = listed.map(|listed| listed.map_err(|error| error.to_string()));
            return Some(
                match listed.unwrap_or_else(|_| Err(format!("no answer came within {patience:?}"))) {
                    Ok(tools) => Diagnosis::ok(CHECK, format!("the MCP server lists {} tools", tools.len())),
                    Err(why) => Diagnosis::failed(CHECK, why)
                        .hint("start the server, or correct its entry in `ai.mcp_servers`"),
                },
            );
        }
        let upstream = self.upstream()?;
        let address = upstream.address();
        let probed = timeout(patience, upstream.probe(&self.id)).await;
        Some(
            match probed.unwrap_or_else(|_| Err(format!("no answer came from {address} within {patience:?}")))
            {
                Ok(()) => Diagnosis::ok(CHECK, format!("an A2A agent answers at {address}")),
                Err(why) => Diagnosis::failed(CHECK, why)
                    .hint("start the agent, or correct `sidecar.upstream` or the URL on the agent's card"),
            },
        )
    }

    pub(super) fn diagnose_egress(&self, is_running: bool) -> Option<Diagnosis> {
        const CHECK: &str = "egress";
        let address = self.egress_addr()?;
        Some(match try_bind(address) {
            Ok(()) if address.port() == 0 => Diagnosis::ok(CHECK, "a free port is picked at the start"),
            Ok(()) => Diagnosis::ok(CHECK, format!("{address} is free")),
            Err(error) if is_running && error.kind() == io::ErrorKind::AddrInUse => {
                Diagnosis::ok(CHECK, format!("{address} is in use, and this sidecar is running"))
            }
            Err(error) => Diagnosis::failed(CHECK, format!("cannot listen on {address}: {error}"))
                .hint("free the port, or set another in `sidecar.egress`"),
        })
    }
}
