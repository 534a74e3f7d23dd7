//! Streams are reads of the log that wait at its end.

use std::{iter, sync::Arc};

use futures::{StreamExt, stream};
use weave_a2a::{Error, ErrorKind, Event, EventStream, TaskState, Update};

use super::create::NewTask;
use crate::{
    log::{Head, entry::Record},
    tasks::{Cursor, Tasks, Wanted},
};

/// The task as it was with `length` entries, then its events until it ends or needs input.
pub(super) async fn after_send(
    tasks: &Arc<Tasks>,
    head: Head,
    length: u64,
    history_length: Option<i32>,
) -> Result<EventStream, Error> {
    with_snapshot(tasks, head, length, history_length, ends_send).await
}

/// The same for the send that made the task.
pub(super) fn of_new_task(new: NewTask, history_length: Option<i32>) -> EventStream {
    let updates =
        iter::once(Update::Task(new.submitted.with_history_length(history_length))).chain(new.updates);
    let first = Vec::from_iter((1..).zip(updates).map(|(number, update)| Event::new(Some(number), update)));
    let rest = new.cursor.map(|cursor| events(cursor, first.len() as u64, ends_send));
    starting_with(first, rest)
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
            with_snapshot(tasks, head, length, None, TaskState::is_terminal).await
        }
        Some(sequence) if sequence > head.sequence => {
            Err(Error::invalid_field("Last-Event-ID", "is past the task's latest event"))
        }
        Some(sequence) if sequence == head.sequence && head.state.is_terminal() => {
            Ok(stream::empty().boxed())
        }
        // Each event is an entry, so the one after `sequence` lies at least that far in.
        Some(sequence) => Ok(events(tasks.cursor(head, sequence), sequence, TaskState::is_terminal)),
    }
}

async fn with_snapshot(
    tasks: &Arc<Tasks>,
    head: Head,
    length: u64,
    history_length: Option<i32>,
    ends: fn(TaskState) -> bool,
) -> Result<EventStream, Error> {
    let (task, sequence) = match length == head.length {
        true => (tasks.task(&head, Wanted::with_history(history_length)).await?, head.sequence),
        // A repeated send starts from the past, which the head's index does not describe.
        false => tasks.cursor(head.clone(), 0).snapshot(length).await?,
    };
    let snapshot = Event::new(Some(sequence), Update::Task(task.with_history_length(history_length)));
    Ok(starting_with(vec![snapshot], Some(events(tasks.cursor(head, length), sequence, ends))))
}

/// A vector's room is given back once its events have gone.
fn starting_with(first: Vec<Event>, rest: Option<EventStream>) -> EventStream {
    stream::iter(first).map(Ok).chain(stream::iter(rest).flatten()).boxed()
}

/// An `async_stream` would keep room for several events while it waits.
fn events(cursor: Cursor, after: u64, ends: fn(TaskState) -> bool) -> EventStream {
    let next = move |cursor: Option<Cursor>| async move {
        let Some(mut cursor) = cursor else { return Ok(None) };
        loop {
            let mut entry = cursor.follow().await?;
            let sequence = entry.sequence;
            // A failure after which the task was run again is not its end, and no client may take it for that.
            if let Record::Status(status) = &mut entry.record
                && status.state == TaskState::Failed
                && sequence < cursor.head.sequence
            {
                status.state = TaskState::Working;
            }
            if sequence > after
                && entry.record.is_event()
                && let Some(update) = entry.into_update(&cursor.head)
            {
                let rest = (!update.state().is_some_and(ends)).then_some(cursor);
                return Ok(Some((Event::new(Some(sequence), update), rest)));
            }
        }
    };
    stream::try_unfold(Some(cursor), next).fuse().boxed()
}

fn ends_send(state: TaskState) -> bool {
    state.is_terminal() || state == TaskState::InputRequired
}
