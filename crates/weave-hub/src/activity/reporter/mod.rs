//! The agent's side: notes what happens on the call path, and sends it from a task of its own.

mod events;
mod outbox;
mod sender;

use std::{collections::VecDeque, fmt, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;
use weave_a2a::async_trait;
use weave_agent::{AgentBuilder, AgentHandle, BackgroundService};

use self::{events::Unfinished, outbox::Outbox, sender::Sender};
use super::{DecisionRecord, TaskLogLine, batch::REPORT_RECORDS, record::Entry};
use crate::HubClient;

/// Tells the hub of one agent's calls, decisions and task logs. Cheap to clone.
///
/// It never holds up a call. While the hub is down or slow it keeps 2 MiB of records, and past that drops the
/// oldest of its busiest peer. It is both an [`Observer`](weave_agent::Observer) and a [`BackgroundService`].
///
/// ```no_run
/// # async fn run(agent: weave_agent::AgentBuilder, hub: weave_hub::HubClient) -> Result<(), Box<dyn std::error::Error>> {
/// weave_hub::Reporter::new(hub).attach(agent).run().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Reporter(Arc<Shared>);

struct Shared {
    hub: HubClient,
    outbox: Mutex<Outbox>,
    unfinished: Mutex<Unfinished>,
    /// The latest decisions that let an approver answer, newest first.
    approvals: Mutex<VecDeque<DecisionRecord>>,
    news: Notify,
}

impl Reporter {
    /// The operation on the hub that the agent's own policy must allow.
    pub const OPERATION: &str = REPORT_RECORDS;

    /// A reporter to `hub`, which must be a client under the agent's own identity.
    pub fn new(hub: HubClient) -> Self {
        Self(Arc::new(Shared {
            hub,
            outbox: Mutex::default(),
            unfinished: Mutex::default(),
            approvals: Mutex::default(),
            news: Notify::new(),
        }))
    }

    /// Makes it watch `agent` and run beside it. Each agent needs a reporter of its own.
    pub fn attach(&self, agent: AgentBuilder) -> AgentBuilder {
        agent.observer(Arc::new(self.clone())).service(self.clone())
    }

    /// Adds a line to a task's log. It neither blocks nor logs, so a log subscriber may call it.
    pub fn log(&self, line: TaskLogLine) {
        self.note(Entry::Log(line));
    }

    /// How many records it has had to drop so far.
    pub fn dropped(&self) -> u64 {
        self.0.outbox.lock().dropped()
    }

    fn note(&self, entry: Entry) {
        let entry = entry.clipped();
        self.0.outbox.lock().push(entry);
        self.0.news.notify_one();
    }
}

#[async_trait]
impl BackgroundService for Reporter {
    fn name(&self) -> &'static str {
        "the reporter of call records"
    }

    async fn run(self: Box<Self>, agent: AgentHandle) {
        Sender::new(self.0, agent).run().await;
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").field("hub", self.0.hub.id()).finish_non_exhaustive()
    }
}
