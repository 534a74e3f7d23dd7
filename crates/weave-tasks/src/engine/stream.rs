//! Streams are reads of the log that wait at its end.

use std::sync::Arc;

use futures::StreamExt;
use weave_a2a::{Error, ErrorKind, Event, EventStream, TaskState, Update};

use crate::{
    log::Head,
    tasks::{Cursor, Tasks},
};

/// The task as it was with `length` entries, then its events until it ends or needs input.
pub(super) async fn after_send(
    tasks: &Arc<Tasks>,
    head: Head,
    length: u64,
    history_length: Option<i32>,
) -> Result<EventStream, Error> {
    let ends = |state: TaskState| state.is_terminal() || state == TaskState::InputRequired;
    with_snapshot(tasks.cursor(head, 0), length, history_length, ends).await
}

pub(super) async fn subscribe(
    tasks: &Arc<Tasks>,
    head: Head,
    after: Option<u64>,
) -> Result<EventStream, Error> {
    match after {
        None if head.state.is_terminal() => Err(Error::new(
            ErrorKind::UnsupportedOperation,
            format!("the task is {}; get it instead", head.state),
        )),
        None => {
            let length = head.length;
            with_snapshot(tasks.cursor(head, 0), length, None, TaskState::is_terminal).await
        }
        Some(sequence) if sequence > head.sequence => {
            Err(Error::invalid_field("Last-Event-ID", "is past the task's latest event"))
        }
        Some(sequence) if sequence == head.sequence && head.state.is_terminal() => {
            Ok(futures::stream::empty().boxed())
        }
        // Each event is an entry, so the one after `sequence` lies at least that far in.
        Some(sequence) => Ok(events(tasks.cursor(head, sequence), sequence, TaskState::is_terminal)),
    }
}

async fn with_snapshot(
    mut cursor: Cursor,
    length: u64,
    history_length: Option<i32>,
    ends: fn(TaskState) -> bool,
) -> Result<EventStream, Error> {
    let (task, sequence) = cursor.snapshot(length).await?;
    let snapshot = Event::new(Some(sequence), Update::Task(task.with_history_length(history_length)));
    // A vector, whose room is given back once the snapshot has gone.
    Ok(futures::stream::iter(vec![Ok(snapshot)]).chain(events(cursor, sequence, ends)).boxed())
}

fn events(mut cursor: Cursor, after: u64, ends: fn(TaskState) -> bool) -> EventStream {
    Box::pin(async_stream::try_stream! {
        loop {
            let entry = cursor.follow().await?;
            let sequence = entry.sequence;
            if sequence > after && entry.record.is_event() && let Some(update) = entry.into_update(&cursor.head) {
                let is_last = update.state().is_some_and(ends);
                yield Event::new(Some(sequence), update);
                if is_last {
                    return;
                }
            }
        }
    })
}
