//! `weave task list`.

use std::collections::HashSet;

use clap::builder::NonEmptyStringValueParser;
use weave::a2a::{Client, ListTasks, Task, TaskState, Timestamp};

use crate::{
    call::Allowance,
    config::ConfigFile,
    deadline::Timeout,
    escape,
    failure::{Failure, Kind},
    output::{Output, note},
    status::Status,
    target::Target,
};

const LARGEST_PAGE: i32 = 100;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// Only tasks in this state, such as working or input-required
    #[arg(long, value_parser = state)]
    state: Option<TaskState>,
    /// Only tasks of this conversation
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    context_id: Option<String>,
    /// Only tasks whose status began at or after this moment, such as 2026-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// At most this many tasks
    #[arg(long, value_name = "N", default_value = "10000")]
    limit: std::num::NonZeroUsize,
    #[command(flatten)]
    timeout: Timeout,
}

pub(super) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let deadline = args.timeout.start();
    let client = args.target.client(config, deadline).await?;
    let tasks = deadline.bound(all_pages(&client, args)).await?;
    tasks.iter().try_for_each(|task| out.line(row(task)))?;
    out.json(&tasks).map(|()| Status::Done)
}

/// A task on one line: its ID, state, time and conversation.
pub(super) fn row(task: &Task) -> String {
    let since = task.status.timestamp.map_or_else(|| "-".into(), |time| time.to_string());
    escape::inline(&format!("{}  {:14}  {since}  {}", task.id, task.status.state, task.context_id))
}

async fn all_pages(client: &Client, args: &Args) -> Result<Vec<Task>, Failure> {
    let mut list = ListTasks::default();
    list.status = args.state.unwrap_or_default();
    list.context_id = args.context_id.as_deref().map(Into::into);
    list.status_timestamp_after = args.since;
    list.page_size = Some(LARGEST_PAGE);
    list.history_length = Some(0);

    let (mut tasks, mut tokens, mut allowance) = (Vec::new(), HashSet::new(), Allowance::default());
    let limit = args.limit.get();
    loop {
        let page = client.list_tasks(list.clone()).await?;
        allowance.spend(&page)?;
        tasks.extend(page.tasks);
        let is_last = page.next_page_token.is_empty();
        if tasks.len() > limit || tasks.len() == limit && !is_last {
            note(format_args!("showing the first {limit}; raise --limit for more"));
            tasks.truncate(limit);
            return Ok(tasks);
        }
        if is_last {
            return Ok(tasks);
        }
        if !tokens.insert(page.next_page_token.clone()) {
            return Err(Failure::new(Kind::Protocol, "the agent's pages go round in a circle"));
        }
        list.page_token = page.next_page_token;
    }
}

fn state(text: &str) -> Result<TaskState, &'static str> {
    use TaskState::*;
    let name = text.to_ascii_uppercase().replace('-', "_");
    [Submitted, Working, InputRequired, AuthRequired, Completed, Failed, Canceled, Rejected]
        .into_iter()
        .find(|state| state.to_string() == name.trim_start_matches("TASK_STATE_"))
        .ok_or("expected submitted, working, input-required, auth-required, completed, failed, canceled or rejected")
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "expected a time such as 2026-01-31T12:00:00Z")
}
