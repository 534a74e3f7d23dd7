//! `weave task list`.

use clap::builder::NonEmptyStringValueParser;
use weave::a2a::{Client, ListTasks, Task, TaskState, Timestamp};

use crate::{
    config::ConfigFile, deadline::Timeout, escape, failure::Failure, output::Output, pages, status::Status,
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
    let client = args.target.reach(config, deadline).await?;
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

    let page = async |token| {
        let mut list = list.clone();
        list.page_token = token;
        let page = client.list_tasks(list).await?;
        Ok((page.tasks, page.next_page_token))
    };
    pages::all(args.limit.get(), page).await
}

pub(crate) fn state(text: &str) -> Result<TaskState, &'static str> {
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
