//! `weave call`.

mod conclusion;
mod transcript;

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use futures::{StreamExt, stream};
use serde_json::json;
use weave::a2a::{self, Client, ErrorKind, Event, EventStream, Message, Part, Reply, TaskState, Update};

pub(crate) use self::{
    conclusion::Conclusion,
    transcript::{Allowance, Transcript},
};
use crate::{
    config::ConfigFile,
    data,
    deadline::{self, Deadline},
    failure::{Failure, Kind},
    output::Output,
    status::Status,
    target::Target,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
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
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = deadline::seconds)]
    timeout: Duration,
    /// Make a call to a Weave agent safe to repeat: the same key and input give the same task
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    idempotency_key: Option<String>,
    /// Activate this extension; may be repeated
    #[arg(long, value_name = "URI", value_parser = NonEmptyStringValueParser::new())]
    extension: Vec<String>,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let deadline = Deadline::after(args.timeout);
    let message = args.message()?;
    if args.target.is_tag() && (args.task_id.is_some() || args.idempotency_key.is_some()) {
        return Err(Failure::new(Kind::Usage, "--task-id and --idempotency-key need one agent, not a tag")
            .hint("give the agent's name or SPIFFE ID; `weave discover` lists them"));
    }
    let (callee, client) = args.target.callee(&args.capability, &message.value(), config, deadline).await?;
    if args.target.is_tag() {
        crate::output::note(format_args!("calling {callee}"));
    }
    let extensions = args.extension.iter().map(String::as_str).chain([a2a::TRACE_ID_EXTENSION]);
    let mut client = client.with_extensions(a2a::Activation::requesting(extensions));
    if let Some(key) = &args.idempotency_key {
        client = client.with_idempotency_key(key);
    }

    let mut transcript = Transcript::default();
    let followed = deadline.bound(follow(&client, message, &mut transcript, out)).await.map_err(|failure| {
        match failure.kind {
            Kind::TimedOut => failure.hint(
                "the task may still be running; raise --timeout, and use --idempotency-key to make a repeat safe",
            ),
            _ => failure,
        }
    });
    let conclusion = Conclusion { target: &callee, capability: &args.capability };
    conclusion.after(followed, transcript.into_reply(), out)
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
        let waits_for_approval = match &update {
            Update::Task(a2a::Task { status, .. })
            | Update::StatusUpdate(a2a::StatusUpdate { status, .. }) => {
                status.state == TaskState::AuthRequired && !weave::agent::awaits_renewal(status)
            }
            _ => false,
        };
        transcript.show(update, out)?;
        if waits_for_approval || out.is_closed() {
            break;
        }
    }
    transcript.find_answer(client, out).await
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
