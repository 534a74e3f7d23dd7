//! `weave operator`.

mod erase;
mod show;

use std::num::NonZeroUsize;

use clap::builder::NonEmptyStringValueParser;
use weave::{
    a2a::{ErrorKind, TaskId, TaskState},
    agent::{
        CallError,
        operator::{Operator, ProblemKind, TaskFilter, TaskSummary},
    },
    id::SpiffeId,
};

use crate::{
    config::ConfigFile,
    deadline::{Deadline, Timeout},
    failure::{Failure, Kind},
    output::{Output, note},
    pages, person,
    status::Status,
    target, task,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List every caller's tasks, the latest first
    List(List),
    /// Show a task with its steps, and what it waits for
    Inspect {
        #[command(flatten)]
        task: NamedTask,
        /// Also show its input, its output and its steps' results, which takes a further right
        #[arg(long)]
        payloads: bool,
    },
    /// Cancel any caller's task
    Cancel(NamedTask),
    /// Run a failed durable task again from its failed step, with the same approvals and keys
    Rerun(NamedTask),
    /// Erase tasks for good, with their memory and their payloads in the audit log
    Erase(erase::Args),
}

#[derive(clap::Args)]
pub(crate) struct List {
    /// A peer's name or a SPIFFE ID
    target: String,
    /// Only tasks that have not ended
    #[arg(long)]
    open: bool,
    /// Only tasks that wait for code which fits them
    #[arg(long, conflicts_with = "stuck")]
    held: bool,
    /// Only tasks that do not move for another reason, such as a step that keeps failing
    #[arg(long)]
    stuck: bool,
    /// Only tasks in this state, such as failed or auth-required
    #[arg(long, value_parser = task::state)]
    state: Option<TaskState>,
    /// Only tasks of this capability
    #[arg(long, value_name = "NAME")]
    capability: Option<String>,
    /// Only tasks of this caller, or those for the person user:ISSUER/SUBJECT
    #[arg(long, value_name = "ID", value_parser = person::id)]
    owner: Option<SpiffeId>,
    /// At most this many tasks
    #[arg(long, value_name = "N", default_value = "1000")]
    limit: NonZeroUsize,
    #[command(flatten)]
    timeout: Timeout,
}

#[derive(clap::Args)]
pub(crate) struct NamedTask {
    /// A peer's name or a SPIFFE ID
    target: String,
    /// The task's ID
    #[arg(value_name = "TASK", value_parser = NonEmptyStringValueParser::new())]
    id: String,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(command: Command, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    match command {
        Command::List(list) => list.run(config, out).await?,
        Command::Inspect { task, payloads } => {
            let inspect = async |operator: Operator, id| match payloads {
                true => operator.inspect_with_payloads(id).await,
                false => operator.inspect(id).await,
            };
            show::details(&task.ask(config, inspect).await?, out)?;
        }
        Command::Cancel(task) => {
            changed(&task.ask(config, async |operator, id| operator.cancel(id).await).await?, out)?
        }
        Command::Rerun(task) => {
            changed(&task.ask(config, async |operator, id| operator.rerun(id).await).await?, out)?
        }
        Command::Erase(args) => return erase::run(&args, config, out).await,
    }
    Ok(Status::Done)
}

impl List {
    async fn run(self, config: &ConfigFile, out: &mut Output) -> Result<(), Failure> {
        let deadline = self.timeout.start();
        let operator = reach(&self.target, config, deadline).await?;
        let mut filter = TaskFilter::default();
        (filter.open, filter.state, filter.capability, filter.owner) =
            (self.open, self.state, self.capability, self.owner);
        filter.problem = self.held.then_some(ProblemKind::Held).or(self.stuck.then_some(ProblemKind::Stuck));
        let page = async |token| {
            let mut filter = filter.clone();
            filter.page_token = token;
            let page = operator.list(&filter).await.map_err(failure)?;
            Ok((page.tasks, page.next_page_token))
        };
        let tasks = deadline.bound(pages::all(self.limit.get(), page)).await?;
        if tasks.is_empty() {
            note("no such tasks");
        }
        tasks.iter().try_for_each(|task| out.line(show::row(task)))?;
        out.json(&tasks)
    }
}

impl NamedTask {
    async fn ask<T>(
        &self,
        config: &ConfigFile,
        ask: impl AsyncFnOnce(Operator, TaskId) -> Result<T, CallError>,
    ) -> Result<T, Failure> {
        let deadline = self.timeout.start();
        let operator = reach(&self.target, config, deadline).await?;
        deadline.bound(async { ask(operator, self.id.as_str().into()).await.map_err(failure) }).await
    }
}

fn changed(task: &TaskSummary, out: &mut Output) -> Result<(), Failure> {
    out.line(show::row(task))?;
    out.json(task)
}

async fn reach(agent: &str, config: &ConfigFile, deadline: Deadline) -> Result<Operator, Failure> {
    Ok(target::outbound(agent, config, deadline).await?.operator(agent)?.with_patience(deadline.remaining()))
}

/// The usual hints speak of a caller's own tasks.
fn failure(error: CallError) -> Failure {
    let (CallError::Protocol(cause) | CallError::Unreachable(cause)) = &error else { return error.into() };
    let (kind, hint) = match cause.kind() {
        ErrorKind::TaskNotFound => (Kind::Usage, "`weave operator list` shows the tasks that the agent has"),
        ErrorKind::UnsupportedOperation | ErrorKind::TaskNotCancelable => {
            (Kind::Protocol, "`weave operator inspect` shows where a task stands")
        }
        ErrorKind::MethodNotFound => {
            (Kind::Protocol, "only agents built on Weave 0.2 or later have operators")
        }
        _ => return error.into(),
    };
    Failure::of(kind, cause).hint(hint)
}
