//! A sidecar from its configuration.

use std::net::SocketAddr;

use weave_sidecar::Upstream;

use super::Config;

impl Config {
    /// The agent behind the sidecar, if `sidecar.upstream` is set. An [`Agent`](crate::Agent) is then that sidecar.
    pub fn upstream(&self) -> Option<Upstream> {
        // Reading has checked the section.
        self.sections.sidecar.as_ref()?.upstream().ok()
    }

    /// The name of the MCP server behind the sidecar, if `sidecar.mcp_server` is set. An [`Agent`](crate::Agent) is then
    /// that sidecar.
    pub fn upstream_mcp_server(&self) -> Option<&str> {
        self.sections.sidecar.as_ref()?.mcp_server.as_deref()
    }

    #[cfg(feature = "ai")]
    pub(super) fn mcp_upstream(&self) -> Option<weave_ai::McpServer> {
        self.sections.ai.as_ref()?.mcp_server(self.upstream_mcp_server()?, self.directory())
    }

    #[cfg(feature = "ai")]
    pub(super) fn tool_upstream(&self) -> Option<weave_sidecar::ToolUpstream> {
        let upstream = weave_sidecar::ToolUpstream::new(self.mcp_upstream()?.into_tool_source());
        let skills = self.sections.sidecar.as_ref()?.rules().ok()?;
        Some(skills.into_iter().fold(upstream, weave_sidecar::ToolUpstream::skill))
    }

    /// The variables that hold the keys of its models and MCP servers, which a sidecar's upstream should not have.
    /// `None` without an `ai` section.
    pub fn ai_secret_variables(&self) -> Option<Vec<&str>> {
        self.sections.ai.as_ref().map(|ai| ai.secret_variables())
    }

    /// Where the sidecar is to take its upstream's calls. With port 0 it picks a free one at the start.
    pub fn egress_addr(&self) -> Option<SocketAddr> {
        self.sections.sidecar.as_ref()?.egress().ok()?
    }
}
