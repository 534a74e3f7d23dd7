//! `weave task watch`.

use std::time::Duration;

use futures::StreamExt;
use weave::a2a::{Client, ErrorKind, Reply, TaskId, TaskState, Update};

use super::TaskName;
use crate::{
    call::Transcript,
    config::ConfigFile,
    deadline::{self, Deadline},
    failure::{Failure, Kind},
    output::{Output, note},
    status::Status,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    task: TaskName,
    /// Stop watching after this long; the task is not canceled
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = deadline::seconds)]
    timeout: Duration,
}

pub(super) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let deadline = Deadline::after(args.timeout);
    let client = args.task.target.reach(config, deadline).await?;
    let mut transcript = Transcript::default();
    let following = async {
        follow(&client, args.task.id(), &mut transcript, out).await?;
        transcript.find_answer(&client, out).await
    };
    let followed = deadline.bound(following).await;
    let reply = transcript.into_reply();
    let waits = matches!(&reply, Some(Reply::Task(task)) if task.status.state.is_interrupted());
    // When time runs out on a task that waits for someone, the agent is not at fault.
    let followed = followed.or_else(|failure| match failure.kind {
        Kind::TimedOut if waits => Ok(()),
        _ => Err(failure),
    });
    args.task.conclusion().after(followed, reply, out)
}

async fn follow(
    client: &Client,
    task: TaskId,
    transcript: &mut Transcript,
    out: &mut Output,
) -> Result<(), Failure> {
    match client.subscribe(task.clone()).await {
        Ok(mut events) => {
            while let Some(event) = events.next().await.transpose()? {
                if show(event.update, transcript, out)? {
                    return Ok(());
                }
            }
        }
        Err(error) if error.kind() == ErrorKind::UnsupportedOperation => {}
        Err(error) => return Err(error.into()),
    }
    // The task has ended, or the agent does not stream, or it closes a stream when the task waits.
    while !show(Update::Task(client.get_task(task.clone()).await?), transcript, out)? {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Gives whether there is no more to watch.
fn show(update: Update, transcript: &mut Transcript, out: &mut Output) -> Result<bool, Failure> {
    let before = transcript.task().map(|task| task.status.clone());
    if !matches!(&update, Update::Task(task) if transcript.task() == Some(task)) {
        transcript.show(update, out)?;
    }
    let status = transcript.task().map(|task| &task.status);
    if let Some(status) =
        status.filter(|status| status.state.is_interrupted() && before.as_ref() != Some(status))
    {
        let what = if status.state == TaskState::InputRequired { "input" } else { "approval" };
        note(format_args!("waiting for {what}: {}", status.text()));
    }
    Ok(out.is_closed() || status.is_some_and(|status| status.state.is_terminal()))
}
