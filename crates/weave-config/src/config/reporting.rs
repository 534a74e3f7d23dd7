//! Sends an agent's call records and task logs to its hub.

use std::fmt::Write;

use weave_a2a::async_trait;
use weave_agent::{AgentBuilder, AgentHandle, BackgroundService};
use weave_hub::{Member, Reporter, TaskLogLine};
use weave_telemetry::logs::{LogRecord, LogTap, Logs};

use super::Config;

/// Keeps a tap on the process's log for as long as its agent runs.
struct TaskLogs(LogTap);

impl Config {
    pub(super) fn reporting(&self, builder: AgentBuilder, member: &Member) -> AgentBuilder {
        let Some(hub) = self.sections.hub.as_ref().filter(|hub| hub.reports_calls()) else { return builder };
        let reporter = Reporter::new(member.hub().clone());
        let builder = reporter.attach(builder);
        let Some(logs) = Logs::global().filter(|_| hub.reports_logs()) else { return builder };
        // The log is the process's, which the members of a mesh share.
        let own = self.id.to_string();
        builder.service(TaskLogs(logs.tap(move |record| {
            if record.agent.as_ref() == Some(&own)
                && let Some(line) = task_line(record)
            {
                reporter.log(line);
            }
        })))
    }
}

#[async_trait]
impl BackgroundService for TaskLogs {
    fn name(&self) -> &'static str {
        "the tap on task logs"
    }

    async fn run(self: Box<Self>, agent: AgentHandle) {
        let _tap = self.0;
        agent.stopped().await;
    }
}

fn task_line(record: &LogRecord) -> Option<TaskLogLine> {
    let (task_id, trace_id) = record.task_id.as_ref().zip(record.trace_id.as_ref())?;
    let mut message = record.message.clone();
    for (key, value) in &record.fields {
        write!(message, " {key}={value}").ok()?;
    }
    Some(TaskLogLine::new(record.level.as_str().to_lowercase(), message, task_id, trace_id))
}
