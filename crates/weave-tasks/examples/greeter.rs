//! A task that asks a question, driven in one process, and then replayed from its log.

use std::sync::Arc;

use futures::TryStreamExt;
use weave_a2a::{Artifact, Call, Client, Error, Handler, Message, Request, Response, Update, async_trait};
use weave_tasks::{Engine, Executor, Limits, MemoryStore, Outcome, Run};

struct Greeter;

#[async_trait]
impl Executor for Greeter {
    type Caller = String;

    async fn execute(&self, _: String, run: Run) -> Outcome {
        match run.ask(Message::agent("What is your name?")).await {
            Ok(name) => Outcome::completed()
                .with_artifact(Artifact::new("greeting", format!("Hello, {}", name.text()))),
            Err(error) => Outcome::failed(error.to_string()),
        }
    }
}

/// Stands where a real agent authenticates its caller.
struct AsAlice(Engine<Greeter>);

#[async_trait]
impl Handler<()> for AsAlice {
    async fn handle(&self, call: Call<()>, request: Request) -> Result<Response, Error> {
        self.0.handle(call.with_caller("alice".to_owned()), request).await
    }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let client =
        Client::new(AsAlice(Engine::new(Greeter, Arc::new(MemoryStore::default()), Limits::default())));
    let task =
        client.send_message(Message::user("hi")).await?.into_task().ok_or_else(Error::task_not_found)?;
    client.send_message(Message::user("Ada").with_task(task.id.clone())).await?;

    let mut events = client.subscribe_after(task.id, 0).await?;
    while let Some(event) = events.try_next().await? {
        let number = event.sequence.unwrap_or_default();
        match event.update {
            Update::StatusUpdate(update) => {
                println!("{number} {} {}", update.status.state, update.status.text())
            }
            Update::ArtifactUpdate(update) => println!("{number} {}", update.artifact.text()),
            _ => {}
        }
    }
    Ok(())
}
