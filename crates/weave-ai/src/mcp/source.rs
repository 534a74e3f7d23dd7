//! An MCP server as what a sidecar stands in front of.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::mpsc, time::Instant};
use weave_agent::{
    FoundCapability, Requester,
    a2a::{Artifact, Message, Part},
    worker::{OUTPUT_ARTIFACT, Outcome, ToolSource},
};

use super::{McpServer, client::Listing, content::parts_of, message::Progress};
use crate::{AiError, AiErrorKind};

/// Each report is a write to the task's store.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
const MAX_REASON_CHARACTERS: usize = 4096;

struct Source {
    server: McpServer,
    /// What the card shows.
    offered: Mutex<Arc<Listing>>,
}

impl McpServer {
    /// Makes it what a sidecar stands in front of. Give it to the sidecar's `ToolUpstream`.
    pub fn into_tool_source(self) -> Arc<dyn ToolSource> {
        Arc::new(Source { server: self, offered: Mutex::default() })
    }
}

#[async_trait]
impl ToolSource for Source {
    async fn tools(&self, requester: &Requester) -> Result<Vec<FoundCapability>, String> {
        let listing = self.server.listing(Some(requester)).await.map_err(|error| error.to_string())?;
        *self.offered.lock() = listing.clone();
        Ok(listing.tools().map(|tool| tool.found.clone()).collect())
    }

    fn check(&self, tool: &str, arguments: &Value) -> Result<(), String> {
        let listing = self.offered.lock().clone();
        listing.tool(tool).map_err(|error| error.message().to_owned())?.schema.check(arguments)
    }

    async fn run(&self, requester: &Requester, tool: &str, arguments: Value) -> Outcome {
        let (progress, reports) = mpsc::channel(1);
        let calling = async move {
            let result = self.server.call_tool(Some(requester), tool, &arguments, Some(&progress)).await?;
            Ok::<_, AiError>((result.is_error, parts_of(&result.json)?))
        };
        match tokio::join!(calling, report(requester, reports)).0 {
            Ok((false, parts)) => with_output(Outcome::completed(), parts),
            Ok((true, parts)) => {
                let text =
                    parts.iter().filter_map(Part::text).flat_map(str::chars).take(MAX_REASON_CHARACTERS);
                let reason = Some(text.collect::<String>()).filter(|text| !text.is_empty());
                with_output(Outcome::failed(reason.unwrap_or_else(|| "the tool failed".into())), parts)
            }
            Err(error) => {
                if error.kind() != AiErrorKind::Failed {
                    tracing::warn!(tool, %error, "a tool call failed");
                }
                Outcome::failed(error.message())
            }
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(f)
    }
}

async fn report(requester: &Requester, mut reports: mpsc::Receiver<Progress>) {
    let mut last = None::<Instant>;
    while let Some(Progress { progress, total, message }) = reports.recv().await {
        let Some(task) = requester.task().filter(|_| last.is_none_or(|at| at.elapsed() >= REPORT_INTERVAL))
        else {
            continue;
        };
        let count = || total.map_or_else(|| progress.to_string(), |total| format!("{progress} of {total}"));
        task.run.report(Message::agent(message.unwrap_or_else(count))).await.ok();
        last = Some(Instant::now());
    }
}

fn with_output(outcome: Outcome, parts: Vec<Part>) -> Outcome {
    if parts.is_empty() {
        return outcome;
    }
    let mut artifact = Artifact::new(OUTPUT_ARTIFACT, "");
    artifact.parts = parts;
    outcome.with_artifact(artifact)
}
