//! `weave task`.

mod list;
mod watch;

use clap::builder::NonEmptyStringValueParser;
use weave::a2a::{Activation, TRACE_ID_EXTENSION, TaskId, Update};

pub(crate) use self::list::state;
use crate::{
    call::{Conclusion, Transcript},
    config::ConfigFile,
    deadline::Timeout,
    failure::Failure,
    output::Output,
    status::Status,
    target::Target,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show a task as it stands
    Get(Args),
    /// List this identity's tasks at an agent, the latest first
    List(list::Args),
    /// Follow a task until it ends
    Watch(watch::Args),
    /// Cancel a task
    Cancel(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    task: TaskName,
    #[command(flatten)]
    timeout: Timeout,
}

#[derive(clap::Args)]
struct TaskName {
    #[command(flatten)]
    target: Target,
    /// The task's ID
    #[arg(value_name = "TASK", value_parser = NonEmptyStringValueParser::new())]
    id: String,
}

pub(crate) async fn run(command: Command, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    match command {
        Command::Get(args) => get(&args, config, out).await,
        Command::List(args) => list::run(&args, config, out).await,
        Command::Watch(args) => watch::run(&args, config, out).await,
        Command::Cancel(args) => cancel(&args, config, out).await,
    }
}

async fn get(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let deadline = args.timeout.start();
    let client = args.task.target.reach(config, deadline).await?;
    let client = client.with_extensions(Activation::requesting([TRACE_ID_EXTENSION]));
    let reading = async { client.with_answer(client.get_task(args.task.id()).await?).await };
    let task = deadline.bound(reading).await?;
    out.line(list::row(&task))?;
    Transcript::default().show(Update::Task(task.clone()), out)?;
    args.task.conclusion().of(&task, out)
}

async fn cancel(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let deadline = args.timeout.start();
    let client = args.task.target.reach(config, deadline).await?;
    let task = deadline.bound(client.cancel_task(args.task.id())).await?;
    out.line(list::row(&task))?;
    out.json(&task).map(|()| Status::Done)
}

impl TaskName {
    fn id(&self) -> TaskId {
        self.id.as_str().into()
    }

    /// A task does not say which capability it runs.
    fn conclusion(&self) -> Conclusion<'_> {
        Conclusion { target: &self.target.name, capability: "CAPABILITY" }
    }
}
