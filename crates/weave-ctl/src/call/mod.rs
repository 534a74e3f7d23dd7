//! `weave call`.

mod errors;
mod transcript;

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use weave::a2a::{
    self, Client, ErrorKind, Event, EventStream, Message, Part, Reply, Task, TaskState, Update,
};

use self::transcript::Transcript;
use crate::{
    config::ConfigFile,
    data,
    failure::{Failure, Kind},
    output::{Output, note},
    status::Status,
};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A peer's name or a SPIFFE ID
    target: String,
    /// The capability to run
    capability: String,
    /// The input as JSON, or a file that holds it [default: {}]
    #[arg(long, value_name = "JSON|@FILE", conflicts_with = "text", allow_negative_numbers = true)]
    data: Option<String>,
    /// The input as text
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// Continue this task
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    task_id: Option<String>,
    /// Stop waiting after this long; the task is not canceled
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = seconds)]
    timeout: Duration,
    /// Make the call safe to repeat: the same key and input give the same task
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    idempotency_key: Option<String>,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let deadline = Instant::now() + args.timeout;
    let message = args.message()?;
    let config = config.load()?;
    // A mistyped name should not have to wait for an identity.
    config.roster().resolve(&args.target)?;
    let outbound = timeout_at(deadline, config.outbound())
        .await
        .map_err(|_| errors::no_identity_within(args.timeout))??;
    let mut client = outbound.client(&args.target)?;
    if let Some(key) = &args.idempotency_key {
        client = client.with_idempotency_key(key);
    }

    let mut transcript = Transcript::default();
    let followed = timeout_at(deadline, follow(&client, message, &mut transcript, out))
        .await
        .unwrap_or_else(|_| Err(errors::no_result_within(args.timeout)));
    match (followed, transcript.into_reply()) {
        (Ok(()), Some(Reply::Task(task))) if task.status.state.is_settled() => conclude(args, &task, out),
        (Ok(()), Some(Reply::Message(message))) => {
            out.end_line()?;
            out.json(&message).map(|()| Status::Done)
        }
        (Ok(()), _) if out.is_closed() => Ok(Status::Done),
        (followed, reply) => {
            let mut failure = followed.err().unwrap_or_else(|| {
                Failure::new(Kind::Protocol, "the agent's answer ended before its task did")
            });
            failure.subject.task_id = reply.and_then(Reply::into_task).map(|task| task.id.to_string());
            Err(failure)
        }
    }
}

impl Args {
    fn message(&self) -> Result<Message, Failure> {
        let part = match (&self.data, &self.text) {
            (Some(argument), _) => Part::from(data::parse(argument)?),
            (None, Some(text)) => Part::from(text.as_str()),
            (None, None) => Part::from(json!({})),
        };
        let message = Message::user(part).with_skill(&self.capability);
        Ok(match &self.task_id {
            Some(task) => message.with_task(task.as_str().into()),
            None => message,
        })
    }
}

async fn follow(
    client: &Client,
    message: Message,
    transcript: &mut Transcript,
    out: &mut Output,
) -> Result<(), Failure> {
    let mut events = send(client, message).await?;
    while let Some(Event { update, .. }) = events.next().await.transpose()? {
        // A stream stays open while its task waits for approval, which may take days.
        let waits_for_approval = update.state() == Some(TaskState::AuthRequired);
        transcript.show(update, out)?;
        if waits_for_approval || out.is_closed() {
            break;
        }
    }
    Ok(())
}

/// The card is read only after a refusal, so that nothing is sent before our own policy has allowed the call.
async fn send(client: &Client, message: Message) -> Result<EventStream, a2a::Error> {
    let refusal = match client.send_streaming_message(message.clone()).await {
        Err(error) if error.kind() == ErrorKind::UnsupportedOperation => error,
        outcome => return outcome,
    };
    if client.card().await?.capabilities.streaming == Some(true) {
        return Err(refusal);
    }
    let update = match client.send_message(message).await? {
        Reply::Task(task) => Update::Task(task),
        Reply::Message(message) => Update::Message(message),
        _ => return Err(refusal),
    };
    Ok(stream::iter([Ok(Event::new(None, update))]).boxed())
}

fn conclude(args: &Args, task: &Task, out: &mut Output) -> Result<Status, Failure> {
    out.end_line()?;
    let said = Some(task.status.text()).filter(|text| !text.is_empty()).map(|text| format!(": {text}"));
    let tell = |what| note(format_args!("task {} {what}{}", task.id, said.as_deref().unwrap_or_default()));
    let again = format!("weave call {} {}", args.target, args.capability);
    let status = match task.status.state {
        TaskState::Completed => {
            // Some agents give their answer as the last status message.
            if task.artifacts.is_empty() && said.is_some() {
                out.line(task.status.text())?;
            }
            Status::Done
        }
        TaskState::InputRequired => {
            tell("waits for input");
            note(format_args!(
                "  to answer: {again} --task-id {} --text ANSWER",
                shell_word(task.id.as_str())
            ));
            Status::Waiting
        }
        TaskState::AuthRequired => {
            tell("waits for approval");
            note("  it goes on by itself once an approver has decided");
            note(format_args!(
                "  to send it more: {again} --task-id {} --text TEXT",
                shell_word(task.id.as_str())
            ));
            Status::Waiting
        }
        ended => {
            tell(match ended {
                TaskState::Canceled => "was canceled",
                TaskState::Rejected => "was rejected",
                _ => "failed",
            });
            Status::Failed
        }
    };
    out.json(task).map(|()| status)
}

/// The peer chooses a task's ID, and the user will paste it into a shell.
fn shell_word(word: &str) -> &str {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c));
    if is_plain { word } else { "ID" }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|timeout| !timeout.is_zero() && *timeout <= LONGEST_TIMEOUT)
        .ok_or("expected a number of seconds, above zero and at most a year")
}
