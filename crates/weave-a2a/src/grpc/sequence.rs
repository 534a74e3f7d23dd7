//! A gRPC message has no ID as a server-sent event has, so an event's number travels in its own metadata.

use serde_json::{Value, json};

use crate::{Event, Metadata, Update, WEAVE_EXTENSION};

const SEQUENCE: &str = "sequence";

pub(crate) fn attach(event: Event) -> Update {
    // Whatever number the metadata came with, a caller may have chosen it.
    let mut update = detach(event.update).update;
    if let Some(sequence) = event.sequence {
        match metadata(&mut update).entry(WEAVE_EXTENSION).or_insert(Value::Null) {
            Value::Object(ours) => drop(ours.insert(SEQUENCE.into(), sequence.into())),
            other => *other = json!({SEQUENCE: sequence}),
        }
    }
    update
}

pub(crate) fn detach(mut update: Update) -> Event {
    let metadata = metadata(&mut update);
    let mut sequence = None;
    if let Some(Value::Object(ours)) = metadata.get_mut(WEAVE_EXTENSION) {
        sequence = ours.remove(SEQUENCE);
        if sequence.is_some() && ours.is_empty() {
            metadata.remove(WEAVE_EXTENSION);
        }
    }
    Event::new(sequence.as_ref().and_then(Value::as_u64), update)
}

fn metadata(update: &mut Update) -> &mut Metadata {
    match update {
        Update::Task(task) => &mut task.metadata,
        Update::Message(message) => &mut message.metadata,
        Update::StatusUpdate(update) => &mut update.metadata,
        Update::ArtifactUpdate(update) => &mut update.metadata,
    }
}
